# Derived columns, defaults, lists, counts and monotone bins in one model.
# Data: examples/loans.csv, which is synthetic.
description: Whether a borrower will default.
target: defaulted
derived:
  hour: hour(applied_at)
  years_with_us: days(applied_at - customer_since) / 365.25
  debt_ratio: "debt / `yearly income`"
defaults:
  binned: {bins: 6}
  categorical: {smoothing: 0.5, missing: level}
features:
  hour: {distribution: binned, edges: [5, 21]}             # its own edges, in place of the default bins
  years_with_us: {distribution: binned, lowers: yes}
  debt_ratio: {distribution: binned, raises: yes}          # more debt never makes a default less likely
  score: {distribution: gaussian, missing_values: [-1]}    # -1 stands for no score
  channel: categorical
  purposes: {distribution: multinomial, separator: ";"}    # cells such as car;travel
  payments: {distribution: multinomial, columns: [paid_early, paid_on_time, paid_late]}

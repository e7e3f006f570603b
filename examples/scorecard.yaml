# Bins and levels only, so that every feature can be tabled. Data: examples/loans.csv, which is synthetic.
target: defaulted
derived:
  debt_ratio: "debt / `yearly income`"
  years_with_us: days(applied_at - customer_since) / 365.25
features:
  debt_ratio: {distribution: binned, edges: [0.2, 0.35, 0.6], raises: yes}
  years_with_us: {distribution: binned, edges: [1, 2, 4], lowers: yes}
  score: {distribution: binned, edges: [620, 660, 700], lowers: yes, missing_values: [-1], missing: level}
  channel: {distribution: categorical, missing: level}
columns:
  debt: {changeable: true}
  age_group: {protected: true}  # no feature reads it, and only new_loans.csv has it

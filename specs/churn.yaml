# Categories, a flag, a number and free text in one model.
# Data: examples/customers.csv, which is synthetic.
description: Whether a customer will leave.
target: churned
features:
  plan: categorical                                      # short form: every option at its default
  autopay: {distribution: bernoulli, smoothing: 0.5}
  monthly_fee: {distribution: gaussian, smoothing: 1e-6}
  last_ticket:
    distribution: multinomial-text
    smoothing: 0.1
    ngrams: [1, 2]                                       # words, and pairs such as "not working"

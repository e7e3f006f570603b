# Who is likely to leave. Data: examples/customers.csv, which is synthetic.
target: churned
features:
  plan: categorical
  autopay: bernoulli
  support_calls: poisson
  last_ticket: {distribution: multinomial-text, binary: true, weight: 0.3}  # words of one phrase repeat each other

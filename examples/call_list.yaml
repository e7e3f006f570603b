# Who is likely to leave. Data: examples/customers.csv, which is synthetic.
target: churned
costs:                       # actual: {predicted: cost}, where predicting yes means a call
  yes: {yes: -30, no: 0}     # calling a leaver gains 30 on average, net of the call and the offer
  no: {yes: 20}              # calling anyone else wastes 20
features:
  plan: categorical
  autopay: bernoulli
  support_calls: poisson
  last_ticket: {distribution: multinomial-text, binary: true, weight: 0.3}  # words of one phrase repeat each other

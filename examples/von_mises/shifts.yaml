description: Which shift made an entry in the log. The data is synthetic.
target: shift
features:
  hour: {distribution: von-mises, period: 24}
expectations:
  - {given: {hour: [23, 0, 1]}, class: night, predicted: true}

# A model that is updated each month. Data: write_months.py, which is synthetic.
description: Whether a customer of an energy supplier will leave.
target: churned
columns:
  usage: {expected_drift: 6}   # it follows the seasons
features:
  tariff: categorical
  town: categorical
  usage: gaussian
  fee: gaussian
  last_ticket: {distribution: multinomial-text, weight: 0.25}

# Which team a ticket is for. Data: examples/tickets.csv, which is synthetic.
target: team
features:
  channel: categorical
  message:
    distribution: multinomial-text
    tokenizer: char     # runs of characters survive typing slips
    ngrams: [3, 4]
    weight: 0.05        # and overlap, so each counts for little

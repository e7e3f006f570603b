# Example 13.1 of Manning, Raghavan and Schütze, Introduction to Information Retrieval:
# P(word | class) = (count + 1) / (tokens + vocabulary).
# Data: examples/textbook/multinomial-text.csv
target: y
features:
  text: multinomial-text

# Two claims about a model of examples/penguins.csv. The second is false on purpose.
target: species
features:
  bill_length_mm: gaussian
  flipper_length_mm: gaussian
expectations:
  # Holds: a short bill and short flippers mean Adelie.
  - given: {bill_length_mm: {max: 40}, flipper_length_mm: {max: 195}}
    class: Adelie
    at_least: 0.9
  # Fails: Gentoos have longer bills than Adelies, but Chinstraps' are longer still and
  # vary more. The wider bell curve wins in the end, so the probability turns down again.
  - given: {flipper_length_mm: 210}
    class: Gentoo
    increases_with: bill_length_mm

"""Try to break two claims about a trained model. One holds and one does not."""

import bayesdsl

for outcome in bayesdsl.check("examples/expectations.yaml", data="examples/penguins.csv", laws=[]):
    print(f"{outcome.status}: {outcome.claim}\n{outcome.detail}")

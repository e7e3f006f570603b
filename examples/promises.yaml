# Claims that `bayesdsl check promises.yaml --data customers.csv` proves. The data is synthetic.
target: churned
features:
  plan: categorical
  autopay: bernoulli
  monthly_fee: {distribution: binned, bins: 5, lowers: yes}
expectations:
  - name: Autopay never counts against a customer
    class: yes
    decreases_with: autopay
  - name: Nobody is written off
    class: yes
    at_most: 0.9

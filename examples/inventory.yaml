# Whole orders that share a truck, and a budget on the demand that goes unmet in a month.
env: inventory.py:Inventory
constraints:
  - {name: truck, require: action.retail + action.factory <= 75}
  - {name: retail_shelves, require: obs.retail_stock + action.retail <= 80}
  - {name: factory_shelves, require: obs.factory_stock + action.factory <= 80}
budgets:
  - {name: missed, cost: info.missed, at_most: 40}
stop: {env_steps: 100_000}

"""What users declare: points, regions, rules and budgets, and the language they are written in."""

"""What users declare (points, regions, rules and budgets), resolved against an environment's spaces."""

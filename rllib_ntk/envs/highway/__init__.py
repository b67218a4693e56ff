"""Highway driving: the pilot task, and names for highway-env's stock tasks."""

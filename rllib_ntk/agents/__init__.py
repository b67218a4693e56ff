"""The learning algorithms. Each turns a rollout into an update of the policy."""

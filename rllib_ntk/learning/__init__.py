"""What EnvRunners and Learners do, free of Ray: sample, update, correct."""

"""Proofs about a policy: bound propagation, branch and bound, and repair."""

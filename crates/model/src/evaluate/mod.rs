//! The plain evaluator: the verdict on a connection, straight from the policy objects.

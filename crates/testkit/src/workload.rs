//! The benchmark clusters.

//! Seeded random clusters, and the connections that probe them.

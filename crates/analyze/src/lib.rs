//! Reads flow tables as a switch would, knowing nothing of how they were compiled.

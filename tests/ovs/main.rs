//! Compiled flows on a real Open vSwitch, with real frames, in both IP families.

mod backend;
mod connections;
mod crowded;
mod entry_points;
mod fragments;
mod generated;
mod limits;
mod loading;
mod megaflows;
mod networks;
mod ovn;
mod port_security;
mod provider;
mod related;
mod shop;
mod testbed;
mod translation;
mod verify;

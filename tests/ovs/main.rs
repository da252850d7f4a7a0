//! These tests load compiled flows into a real Open vSwitch, and send real frames in both IP
//! families. Each test has a private switch.

mod backend;
mod connections;
mod crowded;
mod entry_points;
mod fragments;
mod generated;
mod icmp;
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

//! A private Open vSwitch.

//! Event policy.

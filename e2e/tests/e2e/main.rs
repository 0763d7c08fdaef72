//! Muster against a real etcd and kube-apiserver. Run it with `just e2e`.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod access;
mod adoption;
mod chaos;
mod chart;
mod clients;
mod commits;
mod dashboard;
mod differential;
mod durability;
mod etcd;
mod gangs;
mod gateway;
mod kube_scheduler;
mod plans;
mod policies;
mod replicas;
mod roles;
mod sandbox;
mod telemetry;

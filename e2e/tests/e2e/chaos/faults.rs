//! What goes wrong.

use std::thread::sleep;
use std::time::Duration;

use muster_e2e::chart::Release;
use muster_e2e::objects::*;
use muster_e2e::{Lenient, Relay};

use super::kubelets::Kubelets;

#[derive(Debug)]
pub enum Fault {
    Kill(String),
    Pause(String),
    RestartKubeApiserver,
    CutStreams,
    RefuseBinds,
    DelayRequests,
    DeleteNode,
    RejectMember,
}

impl Fault {
    pub fn deck(release: &Release, with_kills: bool) -> Vec<Self> {
        use Fault::*;
        let kills = release.servers().into_iter().filter(|_| with_kills).map(Kill);
        let others = [RestartKubeApiserver, CutStreams, RefuseBinds, DelayRequests, DeleteNode, RejectMember];
        release.servers().into_iter().map(Pause).chain(kills).chain(others).collect()
    }

    /// The next one comes before Muster has got over it.
    pub fn inflict(self, release: &mut Release, kubelets: &Kubelets, random: &mut fastrand::Rng) {
        let (time, node) = (Duration::from_millis(random.u64(500..6000)), random.choice(&kubelets.nodes).unwrap());
        for name in release.servers() {
            assert!(!release.process(&name).has_ended(), "{name} has ended by itself");
        }
        match self {
            Self::Kill(name) => {
                release.process(&name).kill();
                sleep(time / 3);
                release.start(&name);
                release.await_ready(&name);
            }
            Self::Pause(name) => {
                release.process(&name).signal("STOP");
                sleep(time);
                release.process(&name).signal("CONT");
            }
            Self::RestartKubeApiserver => release.cluster.restart_apiserver(),
            Self::CutStreams => release.to_dispatchers.iter().chain([&release.to_cluster]).for_each(Relay::cut),
            Self::RefuseBinds => {
                let policy = forbid_binding_to(node["metadata"]["name"].text());
                release.cluster.add(policy.clone());
                sleep(time);
                policy.iter().for_each(|object| drop(release.cluster.delete(&path(object))));
            }
            Self::DelayRequests => release.to_cluster.stall(time),
            Self::DeleteNode => {
                release.cluster.delete(&path(node));
                sleep(time);
                release.cluster.create(node);
            }
            Self::RejectMember => kubelets.reject_one(),
        }
        sleep(Duration::from_millis(random.u64(500..2000)));
    }
}

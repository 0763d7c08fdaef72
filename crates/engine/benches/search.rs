//! The engine alone, on one core. Run it with `just bench search`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_engine::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const GPU: &str = "nvidia.com/gpu";
const HOST: &str = "host";
const RACK: &str = "rack";
const BLOCK: &str = "block";
const ZONE: &str = "zone";
const JOB_SIZE: u64 = 16;

struct Bench {
    planner: Planner,
    rng: fastrand::Rng,
    serial: u64,
}

impl Bench {
    /// 8-GPU nodes in racks of 20, blocks of 1,000 and three zones. This share of them is busy with a pod.
    fn new(nodes: u32, occupancy: f64) -> Self {
        let mut bench = Self { planner: Planner::default(), rng: fastrand::Rng::new(), serial: 0 };
        let filler = bench.pods(shape(8000, 8), 1)[0];
        for id in 0..nodes {
            let labels = [(HOST, id), (RACK, id / 20), (BLOCK, id / 1000), (ZONE, id / 20 % 3)];
            let node = Node {
                name: id.to_string().into(),
                labels: labels.map(|(key, value)| (key.into(), value.to_string().into())).into(),
                allocatable: [("cpu", 64_000), ("memory", 512 << 30), ("pods", 110), (GPU, 8)]
                    .map(|(name, amount)| (name.into(), amount))
                    .into(),
                ..Node::default()
            };
            bench.planner.apply(&Change::PutNode(id, Arc::new(node)));
            if bench.rng.f64() < occupancy {
                bench.serial += 1;
                bench.planner.apply(&Change::Occupy(Pod { id: PodId(bench.serial), ..filler }, id));
            }
        }
        // The first decision builds the indexes.
        for key in [RACK, BLOCK] {
            bench.planner.decide(&[Group { topology: Some(key.into()), ..Group::lone(filler) }], None);
        }
        bench
    }

    /// The pods of one job, which has its own label.
    fn pods(&mut self, shape: Shape, count: u64) -> Vec<Pod> {
        let job = self.serial;
        let identity = Identity {
            namespace: "default".into(),
            labels: [("job".into(), job.to_string().into())].into(),
            ..Identity::default()
        };
        self.planner.apply(&Change::PutIdentity(IdentityId(job), Arc::new(identity)));
        self.planner.apply(&Change::PutShape(ShapeId(job), Arc::new(shape)));
        self.serial += count;
        (1..=count)
            .map(|index| Pod { id: PodId(job + index), shape: ShapeId(job), identity: IdentityId(job) })
            .collect()
    }

    /// Selects the pods of the next job.
    fn peers(&self, key: &str) -> PodTerm {
        let requirement =
            Requirement { key: "job".into(), operator: Operator::In, values: vec![self.serial.to_string().into()] };
        let selector = Selector { requirements: vec![requirement] };
        PodTerm {
            pods: PodSelector { namespaces: vec!["default".into()], namespace_selector: None, selector },
            key: key.into(),
        }
    }

    /// Decides lone pods job by job and applies the result, as a shard does. Returns pods per second.
    fn drain(&mut self, pods: u64, dress: fn(&Self, Shape) -> Shape) -> f64 {
        let start = Instant::now();
        for _ in 0..pods / JOB_SIZE {
            let plain = shape(self.rng.i64(500..4000), self.rng.i64(0..=1));
            let pods = self.pods(dress(self, plain), JOB_SIZE);
            let groups: Vec<_> = pods.iter().copied().map(Group::lone).collect();
            for (pod, outcome) in pods.into_iter().zip(self.planner.decide(&groups, None)) {
                let Outcome::Placed(placed) = outcome else { panic!("{outcome:?}") };
                self.planner.apply(&Change::Occupy(pod, placed[0].1));
            }
        }
        pods as f64 / start.elapsed().as_secs_f64()
    }

    fn time(&mut self, what: &str, group: &Group) {
        let mut runs: Vec<(Duration, Outcome)> = (0..9)
            .map(|_| Instant::now())
            .map(|start| {
                let outcome = self.planner.decide(std::slice::from_ref(group), None).remove(0);
                (start.elapsed(), outcome)
            })
            .collect();
        runs.sort_by_key(|(time, _)| *time);
        let verdict = match &runs[4].1 {
            Outcome::Placed(_) => "yes",
            Outcome::Refused(Refusal::NoRoom(Shortfall { gave_up: true, .. })) => "gave up",
            Outcome::Refused(_) => "no",
            Outcome::Blocked(_, clearance) => &format!("{} go", clearance.blockers.len()),
        };
        println!("{what:<52}{verdict:>8}{:>9.2} ms", runs[4].0.as_secs_f64() * 1e3);
    }
}

fn shape(cpu: i64, gpus: i64) -> Shape {
    let requests =
        [("cpu", cpu), ("memory", cpu << 22), ("pods", 1), (GPU, gpus)].into_iter().filter(|(_, amount)| *amount > 0);
    Shape { requests: requests.map(|(name, amount)| (name.into(), amount)).collect(), ..Shape::default() }
}

fn spread(bench: &Bench, required: bool) -> Vec<Spread> {
    vec![Spread {
        term: bench.peers(ZONE),
        max_skew: 1,
        min_domains: 1,
        required,
        honor_affinity: true,
        honor_taints: false,
    }]
}

fn lone_pods() {
    type Dress = fn(&Bench, Shape) -> Shape;
    let loads: [(&str, Dress); 3] = [
        ("plain", |_, shape| shape),
        ("zone spread and host anti-affinity", |bench, shape| Shape {
            spread: spread(bench, true),
            anti_affinity: vec![bench.peers(HOST)],
            ..shape
        }),
        ("the same as preferences", |bench, shape| Shape {
            spread: spread(bench, false),
            preferred_pods: vec![PreferredPods { weight: -1, term: bench.peers(HOST) }],
            ..shape
        }),
    ];
    println!("{:<40}{:>14}{:>14}", "lone pods per second, 4 a node", "5,000 nodes", "50,000 nodes");
    for (name, dress) in loads {
        let [small, large] = [5000, 50_000].map(|nodes| Bench::new(nodes, 0.0).drain(4 * u64::from(nodes), dress));
        println!("{name:<40}{small:>14.0}{large:>14.0}");
    }
}

fn gangs(nodes: u32) {
    println!("\n512 pods on {nodes} nodes, 90% of them busy; median of 9");
    let mut bench = Bench::new(nodes, 0.9);
    let gang = |pods: Vec<Pod>, key: &str| Group {
        minimum: pods.len() as u32,
        pods,
        topology: Some(key.into()),
        ..Group::default()
    };
    for (gpus, key) in [(1, BLOCK), (8, BLOCK), (1, RACK)] {
        let group = gang(bench.pods(shape(4000, gpus), 512), key);
        bench.time(&format!("{gpus} GPU each, in one {key}"), &group);
    }
    let mixed: Vec<_> = [(3, 60), (2, 100), (1, 351), (0, 1)]
        .into_iter()
        .flat_map(|(gpus, count)| bench.pods(shape(2000, gpus), count))
        .collect();
    bench.time("four sizes, in one block", &gang(mixed.clone(), BLOCK));
    bench.time("four sizes, in one rack", &gang(mixed, RACK));
    let apart = Shape { anti_affinity: vec![bench.peers(HOST)], ..shape(1000, 0) };
    let group = gang(bench.pods(apart, 512), BLOCK);
    bench.time("one a node, in one block", &group);
    let group = Group {
        topology: None,
        preferred: vec![RACK.into(), BLOCK.into()],
        ..gang(bench.pods(shape(4000, 4), 512), "")
    };
    bench.time("4 GPUs each, rack and block preferred", &group);
    for gpus in [1, 2] {
        let children = (0..32).map(|_| gang(bench.pods(shape(4000, gpus), 16), RACK)).collect();
        bench.time(
            &format!("32 groups of {gpus} GPU pods, a rack each, in one block"),
            &Group { children, minimum: 32, ..gang(Vec::new(), BLOCK) },
        );
    }
}

fn preemption() {
    println!("\npreempting among 100,000 pods of five priorities that fill 5,000 nodes; median of 9");
    let mut bench = Bench::new(5000, 0.0);
    for (pod, index) in bench.pods(shape(3200, 0), 100_000).into_iter().zip(0..) {
        let tenure = Tenure { priority: bench.rng.i32(0..5), ..Tenure::default() };
        bench.planner.apply(&Change::Occupy(pod, index % 5000));
        bench.planner.apply(&Change::SetTenure(pod.id, Some(tenure)));
    }
    let mandate = Some(Mandate {
        priority: 100,
        evicts: true,
        sorters: vec![Sorter::MinHighestPriority, Sorter::MinPrioritySum],
        ..Mandate::default()
    });
    for (what, count, cpu, topology) in [
        ("one pod of 16 CPUs", 1, 16_000, None),
        ("64 pods of 16 CPUs", 64, 16_000, None),
        ("64 pods of 16 CPUs, in one rack", 64, 16_000, Some(RACK.into())),
        ("64 pods of 32 CPUs, in one rack", 64, 32_000, Some(RACK.into())),
    ] {
        let pods = bench.pods(shape(cpu, 0), count);
        bench
            .time(what, &Group { pods, minimum: count as u32, topology, mandate: mandate.clone(), ..Group::default() });
    }
}

fn million() {
    let began = Instant::now();
    let mut bench = Bench::new(1_000_000, 0.0);
    let (loaded, rate) = (began.elapsed(), bench.drain(1_000_000, |_, shape| shape));
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default().trim();
    println!(
        "\na million nodes are loaded in {loaded:.1?}, and a million pods placed in {:.1} s, in {peak}",
        1e6 / rate
    );
}

fn main() {
    lone_pods();
    [5000, 50_000].into_iter().for_each(gangs);
    preemption();
    million();
}

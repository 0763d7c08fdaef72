use std::sync::Arc;

use muster_config::Config;
use muster_sandbox::Fleet;

use super::*;

const NODES: &str = "sn,cpu_milli,memory_mib,gpu,model\na,8000,8192,2,T4\nb,8000,8192,2,V100\n";
const PODS: &str = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time
first,1000,1024,2,1000,V100|A10,1000,1100,1000
second,1000,1024,1,500,V100,1040,1150,1050
hopeless,1000,1024,4,1000,,1000,1010,
";

fn replay(pods: &str) -> anyhow::Result<Outcome> {
    let mut scenario = Scenario::default();
    [NODES, pods].into_iter().try_for_each(|text| scenario.add_trace(text))?;
    scenario.run(&Arc::default(), || {})
}

fn play(text: &str, config: &str) -> anyhow::Result<Outcome> {
    let mut scenario = Scenario::default();
    documents(text)?.into_iter().try_for_each(|object| scenario.add_object(object))?;
    scenario.run(
        &Config::from_text(&format!("apiVersion: muster.sh/v1alpha1\nkind: MusterConfiguration\n{config}"))?.into(),
        || {},
    )
}

#[test]
fn a_trace_gives_the_figures_that_can_be_worked_out_by_hand() {
    let outcome = replay(PODS).unwrap();
    assert_eq!((outcome.offered, outcome.placed, outcome.waiting, outcome.seconds), (3, 2, 0, 200.0));
    assert_eq!(outcome.wait_seconds, [30.0, 0.0, 60.0, 60.0]);
    // Two of four GPUs for 100 s, and then one, which strands one of the three that are free.
    assert_eq!((outcome.gpu_use, outcome.fewest_free_nodes), ([0.375, 0.5], 1));
    assert!((outcome.fragmentation - 1.0 / 6.0).abs() < 1e-9);
    assert_eq!(
        Vec::from_iter(outcome.jobs.iter().map(Job::verdict)),
        ["fits after 60 s", "fits at once", "was deleted while it waited"]
    );
}

#[test]
fn a_trace_reads_alike_as_spreadsheets_save_it() {
    for saved in [
        format!("\u{feff}{}", PODS.replace('\n', "\r\n")),
        PODS.replace(',', ";").replace("1024", "1024,00"),
        PODS.replace(',', "\t").replace("1024", "1024.0"),
        format!("sep=,\nPods of May,,\n\n{}\n,,,\n", PODS.replace(',', " , ").replace("name", "Name")),
    ] {
        assert!(is_trace(&saved));
        assert_eq!(replay(&saved).unwrap(), replay(PODS).unwrap(), "{saved}");
    }
}

#[test]
fn what_is_unclear_in_a_trace_is_named_with_its_line() {
    for (wrong, right, complaint) in [
        ("\"1,000\"", "1000", "line 2: cpu_milli is \"1,000\""),
        ("1.04E+03", "1040", "line 3: creation_time is \"1.04E+03\""),
        ("Total", "hopeless", "line 4: it is a row of totals"),
        ("gpus", "num_gpu", "there is no column num_gpu"),
        ("first", "second", "the Pod default/first is there twice"),
    ] {
        let error = format!("{:#}", replay(&PODS.replacen(right, wrong, 1).replace('\n', "\r\n")).unwrap_err());
        assert!(error.contains(complaint), "{error}");
    }
}

const DUMP: &str = r#"
kind: List
items:
- { kind: Node, metadata: { name: a, labels: { rack: r } }, status: { allocatable: { pods: 9, nvidia.com/gpu: 8 } } }
- { kind: Node, metadata: { name: b, labels: { rack: r } }, status: { allocatable: { pods: 9, nvidia.com/gpu: 8 } } }
- kind: Pod
  metadata: { name: old, uid: u }
  spec: { nodeName: a, priority: 0, containers: [{ resources: { requests: { nvidia.com/gpu: 1 } } }] }
---
{ kind: PriorityClass, metadata: { name: high }, value: 9 }
---
apiVersion: batch/v1
kind: Job
metadata: { name: <b>new, annotations: { muster.sh/gang: "true", muster.sh/topology: rack } }
spec:
  parallelism: 2
  template: { spec: { priorityClassName: high, containers: [{ resources: { limits: { nvidia.com/gpu: 8 } } }] } }
"#;

#[test]
fn a_new_job_fits_a_dumped_cluster_only_under_the_configuration_that_preempts() {
    let outcomes =
        ["", "defaultProfile: { disablePreemption: true }"].map(|config| (config.into(), play(DUMP, config).unwrap()));
    assert_eq!(
        outcomes.each_ref().map(|(_, it)| (it.placed, it.preempted, it.gpu_use[1])),
        [(2, 1, 1.0), (0, 0, 0.0625)]
    );
    let page = html(&outcomes).unwrap();
    assert!(page.contains("needs 2 pods in one rack; the best rack fits 1") && !page.contains("<b>"));
    let error = format!("{:#}", play(&DUMP.replace("name: high }", "name: low }"), "").unwrap_err());
    assert!(error.contains("the PriorityClass high is in none of the files"), "{error}");
}

#[test]
fn a_mistyped_kind_is_not_passed_over() {
    for kind in ["pod", "Node.", "Ｎｏｄｅ"] {
        let error = play(&format!("{{ kind: {kind}, metadata: {{ name: a }} }}"), "").unwrap_err();
        assert_eq!(error.to_string(), format!("{kind:?} is not a kind, such as Pod or Node"));
    }
}

#[test]
fn made_up_jobs_all_run_and_the_same_seed_gives_the_same_outcome() {
    for seed in 0..4 {
        let run = || {
            let (mut scenario, fleet) = (Scenario::default(), Fleet { racks: 3, nodes_per_rack: 4 });
            scenario.add_fleet(fleet);
            scenario.add_jobs(fleet, Synthetic { jobs: 80, load: 1.0, seed });
            scenario.run(&Arc::default(), || {}).unwrap()
        };
        let outcome = run();
        assert!(outcome.placed == outcome.offered && outcome.wait_seconds[3] > 0.0 && outcome.gpu_use[1] <= 1.0);
        assert_eq!(outcome, run());
    }
}

#[test]
fn new_objects_get_what_kubernetes_would_give_them() {
    let by_default =
        DUMP.replace("value: 9", "value: 9, globalDefault: true").replace("priorityClassName: high", "nodeSelector: ");
    assert_eq!(play(&by_default, "").unwrap().preempted, 1);

    let term = "{ topologyKey: rack, labelSelector: { matchLabels: { job-name: <b>new } } }";
    let apart = format!(
        "affinity: {{ podAntiAffinity: {{ requiredDuringSchedulingIgnoredDuringExecution: [{term}] }} }}, priorityClassName"
    );
    assert_eq!(play(&DUMP.replace("priorityClassName", &apart), "").unwrap().placed, 0);

    let gated =
        play(&DUMP.replace("priorityClassName", "schedulingGates: [{ name: q }], priorityClassName"), "").unwrap();
    assert_eq!(gated.jobs[0].verdict(), "waits: has scheduling gates");
}

#[test]
fn it_goes_on_for_as_long_as_a_slow_configuration_gets_anywhere() {
    let many = DUMP
        .replace("parallelism: 2", "parallelism: 8")
        .replace("nvidia.com/gpu: 8 } } }] }", "nvidia.com/gpu: 1 } } }] }");
    let outcome = play(&many, "clientConnection: { qps: 0.05, burst: 1 }").unwrap();
    assert!(outcome.placed == 8 && outcome.seconds > 120.0, "{outcome:?}");
}

#[test]
fn what_the_files_leave_out_is_said() {
    let mut scenario = Scenario::default();
    let text = "{ kind: RayJob, metadata: { name: r } }\n---\n{ kind: Pod, metadata: { name: p, labels: { muster.sh/pod-group: g, at: 5e47891 } } }";
    documents(text).unwrap().into_iter().for_each(|object| scenario.add_object(object).unwrap());
    let expected = [
        "pending pods refer to a PodGroup that is in none of the files; dump those too",
        "a new RayJob makes no pods in a simulation",
    ];
    assert_eq!(scenario.caveats(), expected);
}

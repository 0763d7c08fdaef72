use super::*;

const MUSTER: &str = "apiVersion: muster.sh/v1alpha1\nkind: MusterConfiguration\n";
const GODEL: &str = "apiVersion: godelscheduler.config.kubewharf.io/v1beta1\nkind: GodelSchedulerConfiguration\n";

fn load(header: &str, rest: &str) -> Config {
    Config::from_text(&format!("{header}{rest}")).unwrap()
}

#[test]
fn each_flavour_has_its_own_defaults() {
    let gist = |config: &Config| {
        let profile = &config.default_profile;
        let backoff = [1, 2, 40].map(|refusals| profile.backoff(refusals).as_secs());
        (
            config.scheduler_name.clone(),
            config.leader_election.lease_duration.0.as_secs(),
            profile.disable_preemption,
            backoff,
        )
    };
    assert_eq!(gist(&Config::default()), ("muster".into(), 15, false, [1, 2, 10]));
    assert_eq!(gist(&load(GODEL, "")), ("godel-scheduler".into(), 45, true, [10, 20, 300]));
    let zeros = "schedulerRenewIntervalSeconds: 0\nreservationTimeOutSeconds: -1\nhealthzBindAddress: ':10251'\ndefaultProfile:";
    assert_eq!(load(GODEL, zeros).file, load(GODEL, "").file);
}

#[test]
fn a_scheduler_of_another_name_has_a_lease_of_its_own() {
    assert_eq!(load(MUSTER, "schedulerName: batch").leader_election.resource_name, "batch");
}

#[test]
fn a_profile_inherits_what_it_leaves_out_but_one_plugin_set_resets_both() {
    let config = load(
        GODEL,
        "defaultProfile: {blockQueue: true, baseKubeletPlugins: {score: {plugins: [{name: NodeLabel}]}}}
subClusterProfiles: [{subClusterName: a, disablePreemption: false}, {subClusterName: b, baseNMPlugins: {}}]",
    );
    let [a, b, other] = ["a", "b", "other"].map(|name| config.policy_id(name, false));
    assert_eq!([a, b, other].map(|id| config.policy(id).scorers.len()), [1, 0, 1]);
    assert_eq!([a, b, other].map(|id| config.profile(id).disable_preemption), [false, true, true]);
    assert!(config.profile(a).block_queue);
    assert_eq!(Config::from_text(&config.to_yaml()).unwrap().file, config.file);
    assert_eq!(Config::from_text(&Config::default().to_yaml()).unwrap().file, Config::default().file);
}

#[test]
fn a_mistake_is_named_with_its_path_and_what_is_allowed() {
    for (text, expected) in [
        ("tracer: {}", "tracer: unknown field `tracer`, expected one of"),
        ("leaderElection: {leaseDuration: soon}", "leaderElection.leaseDuration: \"soon\" is not a duration"),
        ("leaderElection: {leaseDuration: 1s}", "leaderElection.leaseDuration: must be at least renewDeadline"),
        ("defaultProfile: 3", "defaultProfile: invalid type"),
        ("defaultProfile: {blokQueue: }", "defaultProfile.blokQueue: unknown field"),
        ("subClusterProfiles: [{subClusterName: a, qps: 0}]", "subClusterProfiles[0].qps: unknown field"),
        ("schedulerName: Not Valid", "schedulerName: must be a lowercase"),
        ("subClusterKey: not a label", "subClusterKey: must be"),
        ("leaderElection: {resourceNamespace: Bad_NS}", "leaderElection.resourceNamespace: must be a lowercase"),
        ("leaderElection: {retryPeriod: 9s}", "leaderElection.renewDeadline: must be more than 1.2 times"),
        ("healthzBindAddress: localhost:80", "healthzBindAddress: must be IP:port, :port or an IP"),
        ("healthzBindAddress: 127.0.0.1\nmetricsBindAddress: 0.0.0.0", "metricsBindAddress: must be the same"),
        (
            "defaultProfile: {pluginConfig: [{name: NodeLabel, args: {presentLabels: [a], absentLabels: [a]}}]}",
            "defaultProfile.pluginConfig[0].args.absentLabels: must not repeat",
        ),
        ("subClusterProfiles: [{blockQueue: true}]", "subClusterProfiles[0].subClusterName: is required"),
        (
            "subClusterProfiles: [{subClusterName: a, unitInitialBackoffSeconds: 20}]",
            "subClusterProfiles[0].unitMaxBackoffSeconds: must be at least",
        ),
        (
            "defaultProfile: {candidatesSelectPolicy: Worst}",
            "defaultProfile.candidatesSelectPolicy: unknown variant `Worst`, expected one of `Random`, `Best`, `Better`",
        ),
        (
            "defaultProfile: {pluginConfig: [{name: NodeResourcesMostAllocated, args: {resources: [{name: cpu, weight: 0}]}}]}",
            "defaultProfile.pluginConfig[0].args.resources[0].weight: must be from 1 to 100",
        ),
    ] {
        let problem = Config::from_text(&format!("{MUSTER}{text}")).unwrap_err().to_string();
        assert!(problem.starts_with(expected), "{problem}");
    }
}

#[test]
fn a_file_from_windows_reads_like_any_other() {
    let saved = format!("\u{feff}---\n{MUSTER}schedulerName: batch # ours\n---\n").replace('\n', "\r\n");
    assert_eq!(Config::from_text(&saved).unwrap().scheduler_name, "batch");
}

#[test]
fn each_setting_without_effect_warns_once() {
    let plugins = "{filter: {plugins: [{name: LoadAware}, {name: NodePorts}]}, score: {plugins: [{name: LoadAware}]}}";
    let config = load(GODEL, &format!("enableProfiling: true\ndefaultProfile: {{baseKubeletPlugins: {plugins}}}"));
    assert_eq!(
        config.warnings(),
        ["enableProfiling has no effect in Muster", "the plugin LoadAware or its args have no effect in Muster"]
    );
}

#[test]
fn victim_collections_pass_and_fail_as_their_flags_say() {
    let verdict = |first: &str, over_budget| {
        let collections = format!("[{first}, {{plugins: [{{name: PDBChecker}}]}}]");
        let text = format!(
            "defaultProfile: {{baseKubeletPlugins: {{victimSearching: {{pluginCollections: {collections}}}}}}}"
        );
        load(GODEL, &text).policy(PolicyId::default()).judge(Objections { over_budget, ..Objections::default() })
    };
    let priority = |flag: &str| format!("{{plugins: [{{name: PriorityValueChecker}}], {flag}: true}}");
    assert_eq!(verdict("{}", false), Verdict::Spared);
    assert_eq!(verdict(&priority("rejectNotSure"), false), Verdict::Victim);
    assert_eq!(verdict("{plugins: [{name: PriorityValueChecker}]}, {rejectNotSure: true}", false), Verdict::Spared);
    assert_eq!(verdict(&priority("rejectNotSure"), true), Verdict::Spared);
    assert_eq!(verdict(&priority("enableQuickPass"), true), Verdict::LastResort);
    assert_eq!(verdict(&priority("forceQuickPass"), true), Verdict::Victim);
}

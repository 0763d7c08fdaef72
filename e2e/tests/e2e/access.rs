//! Who gets in.

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_e2e::objects::*;
use muster_e2e::{Api, Cluster, Lenient, until};
use muster_pki::Authority;
use serde_json::{Value, json};

const AUTHENTICATION: &str = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";

fn certified(authority: &Authority, name: &str) -> Value {
    let credentials = authority.client(name).unwrap();
    let [certificate, key] = [credentials.certificate, credentials.key].map(|pem| BASE64_STANDARD.encode(pem));
    json!({ "client-certificate-data": certificate, "client-key-data": key })
}

fn claiming_to_be_admin(api: &Api) -> u16 {
    api.raw("GET", GROUPS, &[("x-remote-user", "admin"), ("x-remote-group", "system:masters")], "").code
}

#[test]
fn the_clusters_rbac_decides_whichever_way_a_caller_comes() {
    let cluster = Cluster::bare();
    let (_apiserver, port) = cluster.apiserver("api", &[]);
    cluster.add([pod_group("mine", 1), pod_group("mine-not", 1)]);
    let token = json!({ "token": cluster.guest_token });
    let guests = [
        cluster.connect_as(&token),
        cluster.connect_directly("api", port, &token),
        cluster.connect_directly("api", port, &certified(&cluster.authority, "guest")),
    ];
    guests.iter().for_each(|guest| assert_eq!(guest.code(&format!("{GROUPS}/mine")), 403));

    let rbac = "rbac.authorization.k8s.io/v1";
    let rule = json!({ "apiGroups": ["scheduling.k8s.io"], "resources": ["podgroups"], "resourceNames": ["mine"], "verbs": ["get", "list", "patch"] });
    let grant =
        json!({ "roleRef": { "kind": "Role", "name": "one" }, "subjects": [{ "kind": "User", "name": "guest" }] });
    cluster.add([object(rbac, "Role", "one", json!({ "rules": [rule] })), object(rbac, "RoleBinding", "one", grant)]);
    for guest in &guests {
        until("the grant takes effect", || guest.code(&format!("{GROUPS}/mine")) == 200);
        assert_eq!(guest.list(&format!("{GROUPS}?fieldSelector=metadata.name%3Dmine")).len(), 1);
        assert_eq!([guest.code(GROUPS), guest.code(&format!("{GROUPS}/mine-not")), guest.code(PLACEMENTS)], [403; 3]);
        assert_eq!(guest.call("PATCH", &format!("{GROUPS}/mine/status"), &json!({})).code, 403);
    }

    // The right to patch is not the right to create.
    cluster.patch(&format!("{GROUPS}/mine"), &json!({ "metadata": { "finalizers": null } }));
    cluster.delete(&format!("{GROUPS}/mine"));
    for guest in &guests {
        let apply = [("content-type", "application/apply-patch+yaml")];
        assert_eq!(
            guest.raw("PATCH", &format!("{GROUPS}/mine?fieldManager=m"), &apply, pod_group("mine", 1).to_string()).code,
            403
        );
    }
}

#[test]
fn forwarded_names_count_only_from_the_front_proxy_and_follow_its_renewal() {
    let cluster = Cluster::bare();
    let (_apiserver, port) = cluster.apiserver("api", &[]);
    let connect = |user: &Value| cluster.connect_directly("api", port, user);
    let next = Authority::generate().unwrap();
    assert_eq!(claiming_to_be_admin(&connect(&certified(&cluster.proxy_authority, "proxy"))), 200);
    for (user, code) in [
        (json!({}), 401),
        (json!({ "token": "wrong" }), 401),
        (json!({ "token": cluster.guest_token }), 403),
        (certified(&cluster.proxy_authority, "another-name"), 401),
        (certified(&cluster.authority, "proxy"), 403),
        (certified(&next, "proxy"), 401),
    ] {
        assert_eq!(claiming_to_be_admin(&connect(&user)), code, "{user}");
    }

    let original = cluster.get(AUTHENTICATION)["data"].clone();
    let both = [original["requestheader-client-ca-file"].text(), next.certificate()].concat();
    let renewal =
        json!({ "requestheader-client-ca-file": both, "requestheader-allowed-names": r#"["proxy","renamed"]"# });
    let renewed = connect(&certified(&next, "renamed"));
    cluster.patch(AUTHENTICATION, &json!({ "data": renewal }));
    until("the new authority is trusted", || claiming_to_be_admin(&renewed) == 200);
    cluster.patch(AUTHENTICATION, &json!({ "data": original }));
    until("a retired one is not, even on an open connection", || claiming_to_be_admin(&renewed) == 401);
    assert_eq!(cluster.code(GROUPS), 200);
}

use kube::core::{Expression, Selector, SelectorExt};

use super::*;
use crate::selector::{FieldSelector, LabelSelector};

#[test]
fn label_selectors_read_as_in_kubernetes() {
    let selects = |text: &str| {
        text.parse::<LabelSelector>()
            .map(|it| it.matches(|key| [("a", "1"), ("empty", "")].iter().find(|it| it.0 == key).map(|it| it.1)))
    };
    for text in ["", " a = 1 , !b ", "a>0,a<2", "empty=", "empty in ()", "b!=1", "b notin (1,)", "a in(1)"] {
        assert_eq!(selects(text), Ok(true), "{text}");
    }
    for text in ["a,", ",a", "a b", "!a=1", "a in 1", "a in (1", "a>x", "=1", "a=b=c", "é"] {
        assert!(selects(text).is_err(), "{text}");
    }
}

fn any_expression() -> impl Strategy<Value = Expression> {
    let values = || prop::collection::btree_set("[xy]?", 1..3);
    prop_oneof![
        ("[ab]", values()).prop_map(|(key, values)| Expression::In(key, values)),
        ("[ab]", values()).prop_map(|(key, values)| Expression::NotIn(key, values)),
        ("[ab]", "[xy]?").prop_map(|(key, value)| Expression::Equal(key, value)),
        ("[ab]", "[xy]?").prop_map(|(key, value)| Expression::NotEqual(key, value)),
        "[ab]".prop_map(Expression::Exists),
        "[ab]".prop_map(Expression::DoesNotExist),
    ]
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn what_kube_rs_prints_selects_what_it_would(
        expressions in prop::collection::vec(any_expression(), 0..4),
        labels in prop::collection::btree_map("[ab]", "[xy]?", 0..3),
    ) {
        let theirs = Selector::from_iter(expressions);
        let ours: LabelSelector = theirs.to_string().parse().unwrap();
        prop_assert_eq!(ours.matches(|key| labels.get(key).map(String::as_str)), theirs.matches(&labels));
    }

    #[test]
    fn an_escaped_field_value_comes_back_whole(value in r"[a,=!\\]{0,6}") {
        let escaped = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let selector: FieldSelector = format!("x!=y,metadata.name=={escaped}").parse().unwrap();
        prop_assert_eq!((selector.required("metadata.name"), selector.required("x")), (Some(&*value), None));
    }
}

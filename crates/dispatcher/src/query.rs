//! The gRPC server that the gateway asks.

use std::sync::Arc;

use muster_config::Config;
use muster_proto::query::v1::{self as wire, query_server};
use muster_proto::v1::{Explanation, Overview, Reference, SurveyRequest};
use tokio::sync::oneshot;
use tonic::{Request, Response, Status};

use crate::executor::Input;
use crate::link::Term;
use crate::observe;
use crate::state::{Answer, Draft, Query};

pub(crate) struct Service {
    pub term: Term,
    pub config: Arc<Config>,
}

impl Service {
    async fn ask<T>(&self, request: Request<T>, read: impl FnOnce(T) -> Option<Query>) -> Result<Answer, Status> {
        let caller = request.peer_certs().and_then(|chain| muster_pki::client_name(chain.first()?));
        if caller.as_deref() != Some(muster_pki::GATEWAY_NAME) {
            return Err(Status::permission_denied("only the gateway may ask: give it gateway.pem"));
        }
        let query =
            read(request.into_inner()).ok_or_else(|| Status::invalid_argument("a pod template cannot be read"))?;
        let (reply, answer) = oneshot::channel();
        let inputs = self.term.borrow().clone().ok_or_else(|| Status::unavailable("the dispatcher stands by"))?;
        let _ = inputs.send(Input::Asked(query, reply)).await;
        answer.await.map_err(|_| Status::unavailable("the dispatcher no longer leads"))
    }

    fn read(&self, draft: wire::Draft) -> Option<Draft> {
        let wire::Draft { namespace, name, minimum, topology, preferred, count, template, children } = draft;
        let pod = |template: &str| observe::forecast(&serde_json::from_str(template).ok()?, &namespace, &self.config);
        Some(Draft {
            name: name.into(),
            minimum,
            topology: topology.map(Into::into),
            preferred: preferred.into_iter().map(Into::into).collect(),
            pods: if children.is_empty() { Some((Box::new(pod(&template)?), count)) } else { None },
            children: children.into_iter().map(|child| self.read(child)).collect::<Option<_>>()?,
        })
    }
}

fn explanation(answer: Answer) -> Result<Response<Explanation>, Status> {
    match answer {
        Answer::Explanation(explanation) => Ok(Response::new(*explanation)),
        other => Err(failure(&other)),
    }
}

fn failure(answer: &Answer) -> Status {
    match answer {
        Answer::Busy => Status::resource_exhausted("too many explanations are being worked out"),
        _ => Status::unavailable("the dispatcher is still listing the cluster"),
    }
}

#[tonic::async_trait]
impl query_server::Query for Service {
    async fn explain(&self, request: Request<Reference>) -> Result<Response<Explanation>, Status> {
        explanation(self.ask(request, |subject| Some(Query::Explain(subject))).await?)
    }

    async fn forecast(&self, request: Request<wire::Draft>) -> Result<Response<Explanation>, Status> {
        explanation(self.ask(request, |draft| self.read(draft).map(Query::Forecast)).await?)
    }

    async fn survey(&self, request: Request<SurveyRequest>) -> Result<Response<Overview>, Status> {
        match self.ask(request, |it| Some(Query::Survey(it.topology_key))).await? {
            Answer::Overview(overview) => Ok(Response::new(overview)),
            other => Err(failure(&other)),
        }
    }
}

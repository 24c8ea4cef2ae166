//! The tower layer and its service.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use http_body_util::{Either, Full};
use tower_layer::Layer;
use tower_service::Service;

use crate::cors::{Cors, is_preflight};
use crate::gate::Gate;
use crate::rejection::Rejection;

/// Lets a request through only with a valid NIP-98 token that has not been used before.
///
/// It reads the whole body first, because the token covers it. The inner service gets the request
/// with that body and a [`Caller`](crate::Caller). Any other request gets the response of a
/// [`Rejection`]. Clones share one guard, and a request may pass through several of them.
#[derive(Clone, Debug)]
pub struct Nip98Layer {
    pub(crate) gate: Arc<Gate>,
    pub(crate) cors: Cors,
}

/// A service behind a [`Nip98Layer`].
#[derive(Clone, Debug)]
pub struct Nip98<S> {
    layer: Nip98Layer,
    inner: S,
}

/// Spares a request a second claim, which would be a replay of its first.
#[derive(Clone)]
struct AdmittedBy(Arc<Gate>);

impl Nip98Layer {
    /// Continues with the body for the inner service, or breaks with a response.
    async fn screen(
        &self,
        head: &mut Parts,
        body: impl Body,
    ) -> ControlFlow<Response<Full<Bytes>>, Bytes> {
        if is_preflight(head) {
            let answer = self.cors.answer(head);
            return answer.map_or(ControlFlow::Continue(Bytes::new()), ControlFlow::Break);
        }
        match self.admit(head, body).await {
            Ok(bytes) => ControlFlow::Continue(bytes),
            Err(rejection) => ControlFlow::Break(rejection.response()),
        }
    }

    async fn admit(&self, head: &mut Parts, body: impl Body) -> Result<Bytes, Rejection> {
        if head.extensions.get().is_some_and(|AdmittedBy(gate)| Arc::ptr_eq(gate, &self.gate)) {
            return Ok(self.gate.bodies.read(body).await?.1);
        }
        let (caller, bytes) = self.gate.admit(head, body).await?;
        head.extensions.insert(caller);
        head.extensions.insert(AdmittedBy(self.gate.clone()));
        Ok(bytes)
    }
}

impl<S> Layer<S> for Nip98Layer {
    type Service = Nip98<S>;

    fn layer(&self, inner: S) -> Nip98<S> {
        Nip98 { layer: self.clone(), inner }
    }
}

impl<S, In, Out> Service<Request<In>> for Nip98<S>
where
    S: Service<Request<Full<Bytes>>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    In: Body<Data: Send, Error: Send> + Send + 'static,
{
    type Response = Response<Either<Out, Full<Bytes>>>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, S::Error>> + Send>>;

    /// The inner service is asked only after admission, so that no stranger holds its capacity.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let Self { layer, mut inner } = self.clone();
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            let mut response = match layer.screen(&mut head, body).await {
                ControlFlow::Break(response) => response.map(Either::Right),
                ControlFlow::Continue(bytes) => {
                    poll_fn(|context| inner.poll_ready(context)).await?;
                    inner.call(Request::from_parts(head, Full::new(bytes))).await?.map(Either::Left)
                }
            };
            layer.cors.share(response.headers_mut());
            Ok(response)
        })
    }
}

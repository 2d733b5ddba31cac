//! One request on a connection, from its headers to the last byte of its response.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    http::{HeaderValue, Request, header},
    response::Response,
};
use futures_util::StreamExt;
use hyper::{body::Incoming, service::Service};
use hyper_util::service::TowerToHyperService;
use tokio::{runtime::Handle, time::timeout};
use tower_http::timeout::TimeoutBody;

use super::{
    activity::{Activity, Stage},
    body_end::{End, on_end},
    request_log::PendingLine,
};
use crate::serve::body::Uploads;

/// The rest of a refused body is no longer awaited after a pause of this length.
const DISCARD_PATIENCE: Duration = Duration::from_secs(2);

/// What all connections answer their requests with.
pub struct Exchanges {
    pub router: Router,
    pub uploads: Arc<Uploads>,
    pub client_timeout: Duration,
    pub is_logged: bool,
}

impl Exchanges {
    pub async fn answer(&self, request: Request<Incoming>, client: SocketAddr, activity: &Arc<Activity>) -> Response {
        let mut line = PendingLine::new(&request, client, self.is_logged);
        let mut request = request.map(|body| self.watch_upload(Body::new(body), activity.clone()));
        request.extensions_mut().insert(self.uploads.clone());
        request.extensions_mut().insert(line.log.clone());

        let Ok(mut response) = TowerToHyperService::new(self.router.clone()).call(request).await;
        // The rest of the body may never be read, so the client must not send another request after it.
        if activity.stage() == Stage::Uploading {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        activity.enter(Stage::Answering);
        line.note_response(&response);
        let activity = activity.clone();
        response.map(|body| {
            on_end(body, move |end| {
                line.finish(matches!(end, End::Whole));
                activity.enter(Stage::Idle);
            })
        })
    }

    fn watch_upload(&self, body: Body, activity: Arc<Activity>) -> Body {
        activity.enter(Stage::Uploading);
        let client_timeout = self.client_timeout;
        on_end(body, move |end| match (end, Handle::try_current()) {
            (End::Whole, _) => activity.enter(Stage::Answering),
            (End::Dropped(rest), Ok(runtime)) => _ = runtime.spawn(timeout(client_timeout, discard(rest))),
            (End::Dropped(_), Err(_)) => {}
        })
    }
}

/// Most clients read nothing until they have sent all, so one that is cut off never sees why it was refused.
async fn discard(body: Body) {
    let mut chunks = Body::new(TimeoutBody::new(DISCARD_PATIENCE, body)).into_data_stream();
    while let Some(Ok(_)) = chunks.next().await {}
}

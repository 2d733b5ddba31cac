pub struct Request;
impl Request {
    pub fn new(_: bool) -> Self {
        Self
    }
}
pub async fn open(_: Request, _: &[crate::weights::Stack]) -> crate::Result<std::sync::Arc<dyn super::Device>> {
    Err(crate::error::error!(Unavailable, "x"))
}

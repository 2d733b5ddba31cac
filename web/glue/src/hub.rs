//! A hub name, which judges the hub's answers by the command line's rules.

use js_sys::Function;
use tokmill::browser::{self, Role};
use wasm_bindgen::prelude::*;

use crate::{
    errors::{Result, Thrown},
    repository::read_with,
};

/// Its methods are those of [`browser::HubName`].
#[wasm_bindgen]
pub struct HubName(browser::HubName);

#[wasm_bindgen]
impl HubName {
    pub fn parse(text: &str, endpoint: &str, has_token: bool) -> Result<Option<Self>> {
        Ok(browser::HubName::parse(text, endpoint, has_token)?.map(Self))
    }

    #[wasm_bindgen(js_name = explainAbsence, unchecked_return_type = "Error | undefined")]
    pub fn explain_absence(text: &str) -> JsValue {
        browser::HubName::explain_absence(text).map(Thrown::from).into()
    }

    #[wasm_bindgen(getter)]
    pub fn repo(&self) -> String {
        self.0.repo().into()
    }

    #[wasm_bindgen(getter)]
    pub fn revision(&self) -> String {
        self.0.revision().into()
    }

    #[wasm_bindgen(getter = isPinned)]
    pub fn is_pinned(&self) -> bool {
        self.0.is_pinned()
    }

    #[wasm_bindgen(getter)]
    pub fn folder(&self) -> String {
        self.0.folder().into()
    }

    #[wasm_bindgen(getter = isDownloadUrl)]
    pub fn is_download_url(&self) -> bool {
        self.0.is_download_url()
    }

    /// It throws if `read` lacks a file that it needs.
    #[wasm_bindgen(js_name = chooseFiles)]
    pub fn choose_files(
        &self,
        listed: Vec<String>,
        #[wasm_bindgen(unchecked_param_type = "'model' | 'draft' | 'projector'")] role: &str,
        #[wasm_bindgen(unchecked_param_type = "(path: string) => Uint8Array | undefined")] read: Function,
    ) -> Result<Vec<String>> {
        let listed: Vec<_> = listed.iter().map(String::as_str).collect();
        let role = match role {
            "draft" => Role::DraftHead,
            "projector" => Role::Projector,
            _ => Role::Model,
        };
        Ok(self.0.choose_files(&listed, role, &mut |path| read_with(&read, path))?)
    }

    #[wasm_bindgen(js_name = checkAnswer)]
    pub fn check_answer(&self, status: u16, error_code: Option<String>) -> Result<()> {
        Ok(self.0.check_answer(status, error_code.as_deref())?)
    }

    #[wasm_bindgen(js_name = checkCommit)]
    pub fn check_commit(&self, commit: &str) -> Result<()> {
        Ok(self.0.check_commit(commit)?)
    }

    #[wasm_bindgen(js_name = checkAccess)]
    pub fn check_access(&self, lfs_sha256: &str) -> Result<()> {
        Ok(self.0.check_access(lfs_sha256)?)
    }

    #[wasm_bindgen(js_name = checkFile)]
    pub fn check_file(&self, path: &str, hash: Option<String>, is_lfs: bool) -> Result<()> {
        Ok(self.0.check_file(path, hash.as_deref(), is_lfs)?)
    }

    #[wasm_bindgen(js_name = downloadRefusal, unchecked_return_type = "Error")]
    pub fn download_refusal(&self, status: u16, is_from_hub: bool) -> JsValue {
        Thrown::from(self.0.download_refusal(status, is_from_hub)).into()
    }

    #[wasm_bindgen(js_name = notAHub, unchecked_return_type = "Error")]
    pub fn not_a_hub(&self, cause: &str) -> JsValue {
        Thrown::from(self.0.not_a_hub(cause)).into()
    }

    #[wasm_bindgen(js_name = keepsChanging, unchecked_return_type = "Error")]
    pub fn keeps_changing(&self) -> JsValue {
        Thrown::from(self.0.keeps_changing()).into()
    }
}

//! The database's file in the browser's origin private file system (OPFS).

use std::io;

use redb::{BackendError, StorageBackend};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    /// From `js/file.ts`.
    #[derive(Clone, Debug)]
    pub type DatabaseFile;

    #[wasm_bindgen(method, catch)]
    fn size(this: &DatabaseFile) -> Result<f64, Failure>;
    #[wasm_bindgen(method, catch, js_name = read)]
    fn read_at(this: &DatabaseFile, offset: f64, bytes: &mut [u8]) -> Result<(), Failure>;
    #[wasm_bindgen(method, catch, js_name = write)]
    fn write_at(this: &DatabaseFile, offset: f64, bytes: &[u8]) -> Result<(), Failure>;
    #[wasm_bindgen(method, catch)]
    fn resize(this: &DatabaseFile, size: f64) -> Result<(), Failure>;
    #[wasm_bindgen(method, catch)]
    fn flush(this: &DatabaseFile) -> Result<(), Failure>;

    type Failure;

    #[wasm_bindgen(method, getter)]
    fn name(this: &Failure) -> String;
    #[wasm_bindgen(method, getter)]
    fn message(this: &Failure) -> String;
}

impl From<Failure> for BackendError {
    fn from(failure: Failure) -> Self {
        match &*failure.name() {
            "QuotaExceededError" => {
                io::Error::other("the browser's storage quota is used up").into()
            }
            _ => io::Error::other(failure.message()).into(),
        }
    }
}

impl StorageBackend for DatabaseFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.size()? as u64)
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.read_at(offset as f64, bytes)?)
    }

    fn set_len(&self, size: u64) -> Result<(), BackendError> {
        Ok(self.resize(size as f64)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.flush()?)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        Ok(self.write_at(offset as f64, bytes)?)
    }
}

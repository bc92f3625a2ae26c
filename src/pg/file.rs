//! Temporary files of records, which the server removes on abort.

use super::may_release;
use pgrx::pg_sys;

/// A sequence of blocks, written once and then read by any number of readers.
pub struct TempFile {
    file: *mut pg_sys::BufFile,
    /// The segment, offset and length of each block.
    blocks: Vec<(i32, i64, usize)>,
    end: (i32, i64),
}

impl Default for TempFile {
    fn default() -> Self {
        // SAFETY: the file is closed when it is dropped, or by the abort. A cursor's can outlive the
        // subtransaction that made it.
        let file = unsafe {
            let before = pg_sys::MemoryContextSwitchTo(pg_sys::TopTransactionContext);
            let file = pg_sys::BufFileCreateTemp(false);
            pg_sys::MemoryContextSwitchTo(before);
            file
        };
        Self { file, blocks: Vec::new(), end: (0, 0) }
    }
}

impl TempFile {
    pub fn blocks(&self) -> usize {
        self.blocks.len()
    }

    fn seek(&self, segment: i32, offset: i64) {
        // SAFETY: the file is open.
        assert_eq!(unsafe { pg_sys::BufFileSeek(self.file, segment, offset, 0) }, 0, "the position is within the file");
    }

    pub fn append(&mut self, block: &[u8]) {
        self.seek(self.end.0, self.end.1);
        self.blocks.push((self.end.0, self.end.1, block.len()));
        // SAFETY: the file is open, and the block is only read.
        unsafe {
            pg_sys::BufFileWrite(self.file, block.as_ptr() as _, block.len());
            pg_sys::BufFileTell(self.file, &raw mut self.end.0, &raw mut self.end.1);
        }
    }

    pub fn read(&self, block: usize, into: &mut Vec<u8>) {
        let (segment, offset, length) = self.blocks[block];
        self.seek(segment, offset);
        crate::batch::memory::resize(into, length);
        // SAFETY: the file is open, and the buffer has the length.
        let read = unsafe { pg_sys::BufFileRead(self.file, into.as_mut_ptr().cast(), length) };
        assert_eq!(read, length, "a temporary file ended early");
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        if may_release() {
            // SAFETY: the file is open.
            unsafe { pg_sys::BufFileClose(self.file) }
        }
    }
}

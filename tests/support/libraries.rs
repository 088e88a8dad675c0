//! What most tests use of the standard library and of other crates.

pub use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
pub use std::fs::{self, File};
pub use std::io::{BufRead, BufReader, Read, Write};
pub use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
pub use std::os::unix::fs::{PermissionsExt, symlink};
pub use std::path::{Path, PathBuf};
pub use std::process::{Command, Stdio};
pub use std::sync::Arc;
pub use std::time::{Duration, Instant};

pub use base64::prelude::{BASE64_STANDARD, Engine as _};
pub use parking_lot::{Mutex, MutexGuard};
pub use serde_json::{Value, json};
pub use tempfile::TempDir;

//! Turns connection settings into connections, with libpq's meaning of `sslmode`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;
use postgres_openssl::MakeTlsConnector;
use tokio::task::AbortHandle;
use tokio_postgres::{Client, Config};

use super::conninfo::Settings;
use super::password_file;

/// Where packaged and self-built servers put their sockets.
const SOCKET_DIRECTORIES: &str = "/var/run/postgresql,/tmp";

/// Closes when dropped, even with a query under way.
pub struct Connection {
    pub client: Client,
    driver: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

pub struct Connector {
    config: Config,
    tls: MakeTlsConnector,
}

impl Connector {
    pub fn new(mut settings: Settings) -> Result<Self> {
        let tls = take_tls(&mut settings)?;
        fill_defaults(&mut settings)?;
        let pairs = settings.iter().map(|(keyword, value)| {
            let value = value.replace('\\', r"\\").replace('\'', r"\'");
            format!("{keyword}='{value}' ")
        });
        let config = pairs.collect::<String>().parse()?;
        Ok(Self { config, tls })
    }

    pub async fn connect(&self) -> Result<Connection> {
        let connecting = self.config.connect(self.tls.clone());
        let (client, driver) = connecting.await.context("could not connect")?;
        let driver = tokio::spawn(driver).abort_handle();
        Ok(Connection { client, driver })
    }
}

/// Removes a setting that names a file. Its default, in the home directory, counts if it exists.
fn take_path(settings: &mut Settings, keyword: &str, default: &str) -> Option<PathBuf> {
    let default = || Some(std::env::home_dir()?.join(default)).filter(|path| path.exists());
    settings.remove(keyword).map(PathBuf::from).or_else(default)
}

fn fill_defaults(settings: &mut Settings) -> Result<()> {
    let user = match settings.get("user") {
        Some(user) => user.clone(),
        None => whoami::username().context("could not find a user name: set PGUSER")?,
    };
    if let Some(path) = take_path(settings, "passfile", ".pgpass")
        && !settings.contains_key("password")
    {
        let get = |keyword, default| settings.get(keyword).map_or(default, String::as_str);
        let host = match get("host", get("hostaddr", "/")) {
            directory if directory.starts_with('/') => "localhost",
            host => host,
        };
        let wanted = [host, get("port", "5432"), get("dbname", &user), &user];
        let password = password_file::look_up(&path, wanted);
        settings.extend(password.map(|password| ("password".into(), password)));
    }
    match settings.get("hostaddr").cloned() {
        Some(address) => settings.entry("host".into()).or_insert(address),
        None => settings.entry("host".into()).or_insert(SOCKET_DIRECTORIES.into()),
    };
    let name = settings.entry("application_name".into());
    name.or_insert(env!("CARGO_PKG_NAME").into());
    settings.insert("user".into(), user);
    Ok(())
}

/// Builds the TLS connector, and leaves only an `sslmode` that `tokio_postgres` knows.
fn take_tls(settings: &mut Settings) -> Result<MakeTlsConnector> {
    let roots = take_path(settings, "sslrootcert", ".postgresql/root.crt");
    let system_roots = roots.as_ref().is_some_and(|path| path == "system");
    let default = if system_roots { "verify-full" } else { "prefer" };
    let mode = settings.remove("sslmode").unwrap_or(default.into());
    let negotiation = match mode.as_str() {
        "disable" => "disable",
        "allow" | "prefer" => "prefer",
        "require" | "verify-ca" | "verify-full" => "require",
        _ => bail!("invalid sslmode {mode:?}"),
    };
    let host = settings.get("host").or(settings.get("hostaddr"));
    // The server offers no TLS on a Unix socket, and libpq asks for none there.
    let is_local = host.is_none_or(|hosts| hosts.split(',').all(|host| host.starts_with('/')));
    let negotiation = if is_local { "disable" } else { negotiation };
    settings.insert("sslmode".into(), negotiation.into());

    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    match roots {
        // Anyone can get a certificate from a public authority, so only the name proves anything.
        Some(_) if system_roots && mode != "verify-full" => {
            bail!("sslrootcert=system needs sslmode=verify-full")
        }
        Some(_) if system_roots => {}
        Some(path) if negotiation == "require" => {
            builder.set_cert_store(X509StoreBuilder::new()?.build());
            builder.set_ca_file(&path).with_context(|| unreadable(&path))?;
        }
        None if mode.starts_with("verify") => {
            bail!("sslmode={mode} needs sslrootcert: a file, or \"system\"")
        }
        _ => builder.set_verify(SslVerifyMode::NONE),
    }
    let key = take_path(settings, "sslkey", ".postgresql/postgresql.key");
    if let Some(path) = take_path(settings, "sslcert", ".postgresql/postgresql.crt") {
        let key = key.context("sslcert needs sslkey")?;
        builder.set_certificate_chain_file(&path).with_context(|| unreadable(&path))?;
        builder.set_private_key_file(&key, SslFiletype::PEM).with_context(|| unreadable(&key))?;
    }

    let mut connector = MakeTlsConnector::new(builder.build());
    connector.set_callback(move |connection, _| {
        connection.set_verify_hostname(mode == "verify-full");
        Ok(())
    });
    Ok(connector)
}

fn unreadable(path: &Path) -> String {
    format!("could not load {}", path.display())
}

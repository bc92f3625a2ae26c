//! Scratch databases, dropped with their roles when they go out of scope.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Server, Session};

/// A scratch database, and through `Deref` a superuser's session in it.
pub struct Database {
    session: Session,
    roles: RefCell<Vec<String>>,
}

impl Database {
    /// A database with the extension, on the shared server.
    pub fn create() -> Self {
        Self::on(&Server::shared())
    }

    /// A database with the extension, on `server`.
    pub fn on(server: &Server) -> Self {
        let database = Self::bare(server, "TEMPLATE template0 ENCODING 'UTF8'");
        database.run("CREATE EXTENSION pg_trickle");
        database
    }

    /// A database made with these options of CREATE DATABASE, and nothing added.
    pub fn bare(server: &Server, options: &str) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let name = format!("scratch_{}_{number}", std::process::id());
        let admin = server.connect("postgres");
        admin.run(&format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)"));
        admin.run(&format!("CREATE DATABASE {name} {options}"));
        Self { session: server.connect(&name), roles: RefCell::default() }
    }

    /// Logs in as a new ordinary role that has `grants`, each like `SELECT ON t`.
    pub fn login(&self, label: &str, grants: &[&str]) -> Session {
        let user = format!("{}_{label}", self.database);
        self.run(&format!("CREATE ROLE {user} LOGIN"));
        self.roles.borrow_mut().push(user.clone());
        for grant in grants {
            self.run(&format!("GRANT {grant} TO {user}"));
        }
        let server = self.server.clone();
        Server { user, ..server }.connect(&self.database)
    }
}

impl Deref for Database {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Drop for Database {
    /// Errors are ignored: the server may be down, and the test has its own verdict.
    fn drop(&mut self) {
        let Ok(admin) = self.server.try_connect("postgres") else {
            return;
        };
        let _ = admin.try_run(&format!("DROP DATABASE {} WITH (FORCE)", self.database));
        for role in self.roles.take() {
            let _ = admin.try_run(&format!("DROP ROLE {role}"));
        }
    }
}

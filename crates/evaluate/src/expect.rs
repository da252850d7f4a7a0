//! An `.expect` file lists the verdicts that a cluster should give, one a line.
//!
//! Every line is a comment, an expectation or an error with its position, so none is passed over.
//!
//! ```text
//! allow shop/web  shop/db   tcp/5432   # holds in every IP family that both ends have
//! deny  192.0.2.7 shop/web  udp/53
//! ```

use std::fmt;
use std::sync::Arc;

use tenantflow_cluster::{Code, Diagnostic, Position};

use crate::{Evaluator, Path, Service};

/// One line of an `.expect` file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Expectation {
    /// Whether the connections should be allowed.
    pub allow: bool,
    /// The client: `namespace/pod` or an address.
    pub client: String,
    /// The server, likewise.
    pub server: String,
    /// The protocol and server port.
    pub service: Service,
    /// Where the line's first word is.
    pub position: Position,
    client_column: u32,
    server_column: u32,
}

impl Expectation {
    /// The paths of this line that get the other verdict: none, if it holds.
    ///
    /// # Errors
    /// If the endpoints stand for no connection, with a diagnostic for each that is at fault.
    pub fn check(&self, evaluator: &Evaluator<'_>) -> Result<Vec<Path>, Vec<Diagnostic>> {
        let at = |column, error| placed(Diagnostic::from(error), &self.position, column);
        let errors = evaluator
            .unresolved(&self.client, &self.server)
            .into_iter()
            .zip([self.client_column, self.server_column]);
        let unresolved =
            Vec::from_iter(errors.filter_map(|(error, column)| Some(at(column, error?))));
        if !unresolved.is_empty() {
            return Err(unresolved);
        }
        let paths = evaluator.paths(&self.client, &self.server, self.service);
        let mut paths = paths.map_err(|error| vec![at(self.client_column, error)])?;
        paths.retain(|path| path.is_allowed() != self.allow);
        Ok(paths)
    }
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.allow { "allow" } else { "deny" };
        let (client, server) = (self.client.escape_debug(), self.server.escape_debug());
        write!(f, "{verdict} {client} {server} {}", self.service)
    }
}

/// Reads the text of the file named `file`. Returns the good lines, and all errors in the others.
pub fn parse(file: &str, text: &str) -> (Vec<Expectation>, Vec<Diagnostic>) {
    let file: Arc<str> = file.into();
    let mut expectations = Vec::new();
    let mut errors = Vec::new();
    for (index, line) in text.strip_prefix('\u{feff}').unwrap_or(text).lines().enumerate() {
        // Or a comment would hide all the lines after it.
        let ends_line = |character| ['\r', '\u{85}', '\u{2028}', '\u{2029}'].contains(&character);
        if let Some((column, end)) =
            line.trim_end().chars().enumerate().find(|&(_, character)| ends_line(character))
        {
            let message = format!("a line ends with U+{:04X} alone", u32::from(end));
            let error = Diagnostic::error(Code::BadExpectation, message);
            let position = Position::new(file.clone(), ordinal(index), ordinal(column));
            errors.push(Diagnostic {
                position: Some(position),
                ..error.with_help("save it with LF or CRLF")
            });
            continue;
        }
        let words = words(line);
        let Some(&(column, _)) = words.first() else { continue };
        let position = Position { file: file.clone(), line: ordinal(index), column };
        match parse_line(&words, position) {
            Ok(expectation) => expectations.push(expectation),
            Err(found) => errors.extend(found),
        }
    }
    (expectations, errors)
}

fn parse_line(words: &[(u32, &str)], position: Position) -> Result<Expectation, Vec<Diagnostic>> {
    let error = |message: String| Diagnostic::error(Code::BadExpectation, message);
    let &[verdict, client, server, service] = words else {
        let error = error(format!("a line has 4 words, and this one has {}", words.len()))
            .with_help("write allow or deny, the client, the server and a service such as tcp/80");
        let column = words.get(4).map_or(position.column, |&(column, _)| column);
        return Err(vec![placed(error, &position, column)]);
    };
    let allow = match verdict.1 {
        "allow" => Ok(true),
        "deny" => Ok(false),
        other => Err((verdict.0, format!("{other:?} is neither allow nor deny"))),
    };
    match (allow, service.1.parse::<Service>().map_err(|why| (service.0, why.to_string()))) {
        (Ok(allow), Ok(service)) => Ok(Expectation {
            allow,
            client: client.1.to_owned(),
            server: server.1.to_owned(),
            service,
            position,
            client_column: client.0,
            server_column: server.0,
        }),
        (allow, service) => {
            let faults = allow.err().into_iter().chain(service.err());
            Err(faults.map(|(column, why)| placed(error(why), &position, column)).collect())
        }
    }
}

/// The words before any `#`, each with its column.
fn words(line: &str) -> Vec<(u32, &str)> {
    let content = line.split_once('#').map_or(line, |(content, _)| content);
    let mut words = Vec::new();
    let mut characters = 0;
    for word in content.split(char::is_whitespace) {
        if !word.is_empty() {
            words.push((ordinal(characters), word));
        }
        characters += word.chars().count() + 1;
    }
    words
}

fn ordinal(index: usize) -> u32 {
    u32::try_from(index + 1).unwrap_or(u32::MAX)
}

fn placed(diagnostic: Diagnostic, line: &Position, column: u32) -> Diagnostic {
    Diagnostic { position: Some(Position { column, ..line.clone() }), ..diagnostic }
}

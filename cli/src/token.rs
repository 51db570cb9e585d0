//! `testlake token`.

use serde_json::json;
use serde_json::value::to_raw_value;
use testlake_access::Token;
use testlake_proto::{Access, Page, Problem, ProblemKind, Projects, Timestamp, expiry};
use testlake_query::Window;

use crate::ask::View;
use crate::place::Place;
use crate::print::inert;

const COLUMNS: &str = "id name projects access state created_at expires_at";

#[derive(clap::Subcommand)]
pub(crate) enum Tokens {
    /// Make a token and print it, this once. From then on, the lake's servers ask for one
    #[command(after_help = "Example: testlake token create shop-ci --project shop --access read,write")]
    Create {
        /// What it is for
        name: String,
        /// A project that it is good for; give it again for more
        #[arg(long, required_unless_present = "all_projects", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        project: Vec<String>,
        /// Every project, also those to come
        #[arg(long, conflicts_with = "project")]
        all_projects: bool,
        #[arg(long, value_enum, ignore_case = true, value_delimiter = ',', default_value = "read")]
        access: Vec<Access>,
        /// A time, how long from now, or `never`
        #[arg(long, default_value = "90d", value_name = "WHEN")]
        expires: String,
    },
    /// List the tokens, without their text
    List(View),
    /// End a token; servers notice within two seconds
    Revoke {
        /// Its id or its name
        #[arg(value_name = "ID|NAME")]
        which: String,
    },
}

impl Tokens {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        place.refuse_server("token")?;
        match self {
            Self::Create { name, project, all_projects, access, expires } => {
                let projects = if all_projects { Projects::All } else { Projects::Only(project.into_iter().collect()) };
                let expires_at =
                    (!expires.eq_ignore_ascii_case("never")).then(|| expiry(&expires, Timestamp::now())).transpose()?;
                println!(
                    "{}",
                    Token::create(&place.open_or_create_lake().await?, name, projects, access, expires_at).await?
                );
                eprintln!("keep it now: the lake has only its hash");
            }
            Self::List(view) => {
                let (tokens, window) = (Token::list(&place.open_lake().await?).await?, Window::of(&view.paging, 0)?);
                let total = tokens.len();
                let items = tokens.into_iter().take(window.end()).skip(window.skip).map(|token| {
                    let (state, Token { id, name, projects, access, created_at, expires_at, .. }) =
                        (token.end().unwrap_or("active"), token);
                    let projects = if let Projects::Only(names) = projects { json!(names) } else { json!("*") };
                    to_raw_value(&json!({
                        "id": id, "name": name, "projects": projects, "access": access, "state": state,
                        "created_at": created_at, "expires_at": expires_at,
                    }))
                });
                let items: Vec<_> =
                    items.collect::<Result<_, _>>().map_err(|cause| ProblemKind::Internal.because(cause))?;
                let page = Page { total, items, next: None, columns: COLUMNS.split(' ').map(String::from).collect() };
                view.show(&window.with_next(page), Some(COLUMNS))?;
            }
            Self::Revoke { which } => {
                let token = Token::revoke(&place.open_lake().await?, &which).await?;
                println!("revoked {} ({})", token.id, inert(&token.name));
            }
        }
        Ok(())
    }
}

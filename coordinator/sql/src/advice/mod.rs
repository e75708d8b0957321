//! What helps an author to mend a statement: where its fault lies, and the name or keyword that was probably meant.

mod culprit;
mod keyword;
mod name;

pub use self::culprit::Culprit;
pub(crate) use self::keyword::with_near_keyword;
pub(crate) use self::name::with_near_name;

/// How many slips of the hand `meant` is from `typed`, if few enough for a word of that length. Letter case is none.
fn slips(typed: &str, meant: &str) -> Option<usize> {
    let (typed, meant) = (typed.to_lowercase(), meant.to_lowercase());
    let most = ((typed.chars().count() + 1) / 4).min(3);
    let is_comparable = typed.chars().count().abs_diff(meant.chars().count()) <= most;
    is_comparable.then(|| strsim::osa_distance(&typed, &meant)).filter(|&slips| slips <= most)
}

fn nearest<N: AsRef<str>>(typed: &str, names: impl IntoIterator<Item = N>) -> Option<N> {
    let near = names.into_iter().filter_map(|name| Some((slips(typed, name.as_ref())?, name)));
    near.min_by_key(|(slips, _)| *slips).map(|(_, name)| name)
}

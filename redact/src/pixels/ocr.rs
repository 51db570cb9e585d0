//! Reading an image's words with Tesseract, where it is installed. The image and its words pass through pipes only.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use foldhash::HashMap;
use image::imageops::{self, FilterType};
use testlake_proto::{Region, content_digest};

use super::paint;

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// Tesseract misreads screen text at its own size, and refuses a side of over 32,767 pixels.
const MAX_ENLARGED_SIDE: u32 = 16_000;
const MAX_ENLARGED_PIXELS: u32 = 3 << 20;
const MIN_LEGIBLE_SIDE: u32 = 9;
const REMEMBERED_PAGES: usize = 512;

#[derive(Clone)]
pub(super) struct Word {
    pub(super) text: String,
    pub(super) place: Region,
}

/// Lines of words.
pub(super) type Page = Arc<[Vec<Word>]>;

static PROGRAM: LazyLock<Option<OsString>> = LazyLock::new(|| {
    let program = std::env::var_os("TESTLAKE_TESSERACT").filter(|named| !named.is_empty());
    let on_path = || {
        std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|folder| folder.join("tesseract").with_extension(std::env::consts::EXE_EXTENSION))
            .find(|file| file.is_file())
    };
    program.or_else(|| on_path().map(OsString::from)).filter(|program| program != "off")
});
/// A screen that does not change is shot again and again, and a secret can be learned after its image was read.
static REMEMBERED: Mutex<VecDeque<(String, Page)>> = Mutex::new(VecDeque::new());
static BUSY: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

pub(super) fn is_installed() -> bool {
    PROGRAM.is_some()
}

/// How many images this process reads at once.
pub fn pool_size() -> usize {
    // Asking reads several files.
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

pub(super) fn remembered(image: &[u8]) -> Option<Page> {
    let digest = PROGRAM.as_ref().map(|_| content_digest(image))?;
    REMEMBERED
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .iter()
        .find(|(known, _)| *known == digest)
        .map(|(_, page)| page.clone())
}

pub(super) fn remember(image: &[u8], page: Page) {
    let (digest, mut pages) = (content_digest(image), REMEMBERED.lock().unwrap_or_else(PoisonError::into_inner));
    pages.retain(|(known, _)| *known != digest);
    pages.push_front((digest, page));
    pages.truncate(REMEMBERED_PAGES);
}

/// The words of one batch's images.
#[derive(Default)]
pub(crate) struct Readings(HashMap<String, Page>);

impl Readings {
    /// Blocks while the pool is busy. An image that cannot be read is left out.
    pub(crate) fn read<'a>(images: impl Iterator<Item = &'a [u8]>) -> Self {
        let Some(program) = &*PROGRAM else { return Self::default() };
        let distinct: HashMap<String, &[u8]> = images
            .filter(|image| paint::is_still(image) == Ok(true))
            .map(|image| (content_digest(image), image))
            .collect();
        let (workers, waiting) = (distinct.len().min(pool_size()), Mutex::new(distinct.into_iter()));
        let work = || {
            let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next();
            let read =
                |(digest, image)| Some((digest, remembered(image).or_else(|| in_turn(|| read(program, image)))?));
            std::iter::from_fn(next).filter_map(read).collect::<Vec<_>>()
        };
        thread::scope(|threads| {
            let workers: Vec<_> = (0..workers).map(|_| threads.spawn(work)).collect();
            Self(workers.into_iter().flat_map(|worker| worker.join().unwrap_or_default()).collect())
        })
    }

    pub(crate) fn has(&self, image: &[u8]) -> bool {
        self.of(image).is_some()
    }

    pub(super) fn of(&self, image: &[u8]) -> Option<Page> {
        PROGRAM.as_ref().and_then(|_| self.0.get(&content_digest(image)).cloned()).or_else(|| remembered(image))
    }
}

fn in_turn(work: impl FnOnce() -> Option<Page>) -> Option<Page> {
    let (count, freed) = &BUSY;
    let lock = || count.lock().unwrap_or_else(PoisonError::into_inner);
    *freed.wait_while(lock(), |busy| *busy >= pool_size()).unwrap_or_else(PoisonError::into_inner) += 1;
    let page = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    *lock() -= 1;
    freed.notify_one();
    page.ok()?
}

fn read(program: &OsString, image: &[u8]) -> Option<Page> {
    let grey = paint::decode(image).ok()?.into_luma8();
    let (width, height) = grey.dimensions();
    if width.min(height) < MIN_LEGIBLE_SIDE {
        return Some(Page::default());
    }
    let scale = if width.max(height) <= MAX_ENLARGED_SIDE && width * height <= MAX_ENLARGED_PIXELS { 2 } else { 1 };
    let grey =
        if scale == 1 { grey } else { imageops::resize(&grey, width * scale, height * scale, FilterType::CatmullRom) };
    let picture = [format!("P5 {} {} 255\n", grey.width(), grey.height()).as_bytes(), grey.as_raw()].concat();
    let Some(table) = run(program, picture) else {
        tracing::warn!("Tesseract failed or took over {TIME_LIMIT:?}, so an image counts as unscanned");
        return None;
    };
    let page = words(&table, scale);
    remember(image, page.clone());
    Some(page)
}

/// Tesseract's table of words.
fn run(program: &OsString, picture: Vec<u8>) -> Option<String> {
    let mut command = Command::new(program);
    // Mode 11 finds text wherever it is scattered.
    command
        .args(["stdin", "stdout", "--psm", "11", "--dpi", "192", "-c", "tessedit_create_tsv=1"])
        .env("OMP_THREAD_LIMIT", "1");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let (mut input, mut output, (tell, told)) = (child.stdin.take()?, child.stdout.take()?, mpsc::channel());
    thread::spawn(move || {
        let mut table = String::new();
        let sent = input.write_all(&picture);
        drop(input);
        tell.send(sent.and_then(|()| output.read_to_string(&mut table)).map(|_| table))
    });
    let table = told.recv_timeout(TIME_LIMIT).ok().and_then(Result::ok);
    if table.is_none() {
        child.kill().ok();
    }
    let has_succeeded = child.wait().is_ok_and(|status| status.success());
    table.filter(|table| has_succeeded && table.starts_with("level\t"))
}

/// Words that stand side by side form a line, whichever blocks Tesseract put them in.
fn words(table: &str, scale: u32) -> Page {
    let mut lines: Vec<Vec<Word>> = Vec::new();
    for row in table.lines() {
        let ["5", _, _, _, _, _, left, top, width, height, _, text] = row.split('\t').collect::<Vec<_>>()[..] else {
            continue;
        };
        let [x, y, width, height] =
            [left, top, width, height].map(|number| number.parse::<u32>().unwrap_or_default() / scale);
        let (word, middle) = (Word { text: text.trim().into(), place: Region { x, y, width, height } }, y + height / 2);
        let is_level = |first: &Word| {
            (first.place.y..=first.place.y + first.place.height).contains(&middle) && first.place.height <= 3 * height
        };
        match lines.iter_mut().rev().take(64).find(|line| is_level(&line[0])) {
            _ if word.text.is_empty() => {}
            Some(line) => line.push(word),
            None => lines.push(vec![word]),
        }
    }
    lines.iter_mut().for_each(|line| line.sort_by_key(|word| word.place.x));
    lines.into()
}

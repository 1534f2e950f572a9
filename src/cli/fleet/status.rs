//! `status`, once or until the rollouts end.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::future::Either;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use kube::api::ListParams;
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, interval};

use super::read::{self, State};
use super::show;
use crate::api::node_config::NodeConfig;
use crate::cli::arguments::{Format, Status};
use crate::cli::output;
use crate::fleet::progress::{Current, Phase, Progress};
use crate::text::{causes, printable};

const BETWEEN_FRAMES: Duration = Duration::from_millis(250);

/// The NodeConfigs, and the states of the nodes that have their turn.
#[derive(Default)]
struct Picture {
    configs: BTreeMap<String, NodeConfig>,
    turns: BTreeMap<String, State>,
}

impl Picture {
    fn progress(&self) -> Vec<Progress> {
        let current = |name: &String| {
            let own =
                self.turns.iter().filter(|(_, state)| state.spec.sources.iter().any(|source| source.name == *name));
            own.filter_map(|(node, state)| Some(Current { node: node.clone(), step: state.step? })).collect()
        };
        self.configs.iter().map(|(name, config)| Progress::of(config, current(name))).collect()
    }

    fn take(&mut self, event: Either<Event<NodeConfig>, Event<State>>, listed: &mut BTreeMap<String, NodeConfig>) {
        match event {
            Either::Left(Event::Init) => listed.clear(),
            Either::Left(Event::InitApply(config)) => _ = listed.insert(config.name_any(), config),
            Either::Left(Event::InitDone) => self.configs = std::mem::take(listed),
            Either::Left(Event::Apply(config)) => _ = self.configs.insert(config.name_any(), config),
            Either::Left(Event::Delete(config)) => _ = self.configs.remove(&config.name_any()),
            Either::Right(Event::Init) => self.turns.clear(),
            Either::Right(Event::InitApply(state) | Event::Apply(state)) if state.step.is_some() => {
                self.turns.insert(state.name_any(), state);
            }
            Either::Right(Event::InitApply(state) | Event::Apply(state) | Event::Delete(state)) => {
                self.turns.remove(&state.name_any());
            }
            Either::Right(Event::InitDone) => {}
        }
    }
}

pub async fn run(arguments: &Status) -> Result<ExitCode> {
    let (client, name) = (read::connect(&arguments.cluster).await?, arguments.name.as_ref());
    let mut configs = read::configs(&client).await?;
    configs.retain(|config| name.is_none_or(|name| *name == config.name_any()));
    if let Some(name) = name {
        ensure!(!configs.is_empty(), "there is no NodeConfig {name}; `nodeconfig status` lists them");
    }
    let mut picture =
        Picture { configs: configs.into_iter().map(|it| (it.name_any(), it)).collect(), ..Default::default() };
    if arguments.watch && !picture.configs.is_empty() {
        return follow(client, picture, arguments).await;
    }
    if picture.progress().iter().any(|progress| progress.updating > 0) {
        let states = read::states(&client, ListParams::default()).await?;
        picture.turns = states.into_iter().filter(|it| it.step.is_some()).map(|it| (it.name_any(), it)).collect();
    }
    match (arguments.output.format, picture.progress()) {
        (Format::Json, all) => output::print_json(&json!({"nodeConfigs": all}))?,
        (Format::Text, all) if all.is_empty() => output::print("There is no NodeConfig.\n")?,
        (Format::Text, all) => output::print(&all.iter().map(show::status).collect::<String>())?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn follow(client: Client, mut picture: Picture, arguments: &Status) -> Result<ExitCode> {
    let named = watcher::Config {
        field_selector: arguments.name.as_ref().map(|name| format!("metadata.name={name}")),
        ..Default::default()
    };
    let configs = watcher(Api::all(client.clone()), named).default_backoff().map_ok(Either::Left);
    let states = watcher(Api::all(client), watcher::Config::default()).default_backoff().map_ok(Either::Right);
    let (mut events, mut frames, began) =
        (pin!(stream::select(configs, states)), interval(BETWEEN_FRAMES), Instant::now());
    let (mut screen, mut listed) = (Screen::new(arguments.output.format), BTreeMap::new());
    loop {
        tokio::select! {
            Some(event) = events.next() => match event {
                Ok(event) => picture.take(event, &mut listed),
                Err(error) => screen.bars.suspend(|| output::warn(&[format!("trying again: {}", causes(&error))])),
            },
            _ = frames.tick() => {
                let all = picture.progress();
                screen.draw(&all)?;
                if let Some(stalled) = all.iter().find(|progress| progress.phase == Phase::Stalled) {
                    bail!("NodeConfig {} has stalled: {}: {}", stalled.name, stalled.reason, stalled.message);
                }
                if all.iter().all(|progress| progress.phase != Phase::Reconciling) {
                    return Ok(ExitCode::SUCCESS);
                }
                let is_late = arguments.timeout.is_some_and(|timeout| began.elapsed() > timeout.unsigned_abs());
                ensure!(!is_late, "--timeout has passed, and the rollout goes on; run this again to follow it");
            }
        }
    }
}

/// One NodeConfig's place on the screen.
struct Row {
    bar: Option<ProgressBar>,
    last: String,
    /// The fewest ready nodes that were seen, and when a node last had yet to go on from there.
    start: (i32, Instant),
}

/// Bars on a terminal, and elsewhere a line for each change.
struct Screen {
    bars: MultiProgress,
    rows: BTreeMap<String, Row>,
    format: Format,
}

impl Screen {
    fn new(format: Format) -> Self {
        let is_live = format == Format::Text && std::io::stdout().is_terminal();
        let target = if is_live { ProgressDrawTarget::stdout() } else { ProgressDrawTarget::hidden() };
        Self { bars: MultiProgress::with_draw_target(target), rows: BTreeMap::new(), format }
    }

    fn draw(&mut self, all: &[Progress]) -> Result<()> {
        for (name, _) in self.rows.extract_if(.., |name, _| all.iter().all(|progress| progress.name != *name)) {
            if self.format == Format::Text {
                self.bars.suspend(|| output::print(&format!("{name}: has been deleted\n")))?;
            }
        }
        for progress in all {
            let style = ProgressStyle::with_template("{prefix:.bold} {bar:30.green} {msg}")?.progress_chars("█▌░");
            let bar = || self.bars.add(ProgressBar::new(0).with_style(style).with_prefix(printable(&progress.name)));
            let fresh = || Row {
                bar: (!self.bars.is_hidden()).then(bar),
                last: String::new(),
                start: (i32::MAX, Instant::now()),
            };
            let row = self.rows.entry(progress.name.clone()).or_insert_with(fresh);
            if progress.ready < row.start.0 || progress.ready == row.start.0 && progress.updating == 0 {
                row.start = (progress.ready, Instant::now());
            }
            let text =
                if self.format == Format::Json { format!("{}\n", json!(progress)) } else { show::line(progress, "") };
            let is_news = std::mem::replace(&mut row.last, text.clone()) != text;
            let estimate = progress.estimate(row.start.0, row.start.1.elapsed());
            let left = estimate.map(|left| format!(", about {} left", HumanDuration(left))).unwrap_or_default();
            match &row.bar {
                Some(bar) if is_news => {
                    bar.set_length(progress.matched.unsigned_abs().max(1).into());
                    bar.set_position(progress.ready.unsigned_abs().into());
                    bar.set_message(format!(
                        "{}{left}\n{}",
                        show::counts(progress),
                        show::activity(progress).trim_end()
                    ));
                }
                Some(bar) => bar.tick(),
                None if !is_news => {}
                None if self.format == Format::Json => output::print(&text)?,
                None => output::print(&show::line(progress, &left))?,
            }
        }
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.rows.values().filter_map(|row| row.bar.as_ref()).for_each(ProgressBar::abandon);
        if !self.bars.is_hidden() {
            let _ = output::print("\n");
        }
    }
}

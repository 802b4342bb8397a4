/**
 * Calls each operation at least once, in an order in which each succeeds. `me` is a running agent and `parked` is asleep.
 * The prefix `@` calls as `me`, and the prefix `!` runs an untimed shell command. `{n}` is the round's number, `{trees}`
 * is the directory of the worktrees, and any other `{kind}` is the last id of that kind in a response.
 */
export const ROUND_STEPS = `
team
agent list
status
status --since 8h
status --line
ping me
feed --url
agent runtimes
@whoami
@agent set-status working
@agent set-intent "Round {n}"
@session start
@snapshot outline
@prime --peek
@hook stop
@declare {trees}/me/src/0/1.ts --description "Round {n}"
tmux status
tmux capture me
agent timeline me
agent products me
send "Hello {n}" --to operator
@send "Hello {n}" --to operator
reply {mail} "Done"
inbox
sent
mail
wait --agent me --until idle
tmux send me "/ask Go on?"
!until thrum whoami --field activity | grep -q waiting; do sleep 0.05; done
approve me
wait --agent me --until idle
tmux send me "/ask Sure?"
!until thrum whoami --field activity | grep -q waiting; do sleep 0.05; done
deny me
commitment add "Promise {n}" --agent parked
commitment show {commitment}
commitment transition {commitment} --blocked-on external
commitment probe {commitment} --checked CI --readiness-signal green
commitment deliver {commitment} --result "Kept {n}."
commitment add "Doomed {n}" --agent parked
commitment fail {commitment} --reason "Broken {n}."
commitment add "Needless {n}" --agent parked
commitment withdraw {commitment}
commitment list
commitment list --agent parked
notify "Question {n}?" --kind question
attention list
attention
attention answer {item} Yes
attention dismiss --all
voice log
user add me --telegram 1
user list
user remove me
schedule add "0 9 1 1 *" Triage --to parked
schedule list
schedule remove {schedule}
memory create --kind decision --scope project --title "Queue {n}" --oneline "Jobs go through queue {n}."
memory remember "Test {n} needs a local Redis." --reason bench
memory show {note}
backlinks {note}
memory search redis
memory list
memory rules
memory path
memory exclude {note} --reason bench
memory undo
memory retire {note} --reason bench
memory unretire {note} --reason bench
memory propose reinforce --memory {note} --reason bench --excerpt "It held."
memory proposals
memory proposals rebase {proposal}
memory proposals reject {proposal}
memory propose reinforce --memory {note} --reason bench --excerpt "It held again."
memory proposals approve {proposal}
memory revise {note} --claim "Test {n} needs Redis 7." --reason bench
memory log
memory consolidate
memory onboard
memory base-write TOOLING "Test with make {n}." --reason bench
memory export {trees}/notes.json
!echo "Imported fact {n}." > {trees}/import.md
memory import {trees}/import.md
memory erase {note}
state set --kind deploy_state --scope staging --value "runs {n}"
state get deploy_state:staging
state list
state history deploy_state:staging
state delete deploy_state:staging
project update "Session {n} went well." --state "It works." --next "Go on"
project facts
project check
map
brief src/0/1.ts
broken-chains
review-tier --base main
who-has src/0/1.ts
install --yes
uninstall
wake parked
sleep parked
wake parked
tmux restart parked
agent sessions list parked
agent sessions show parked
agent snapshots parked
tmux kill parked
worktree create {trees}/w{n}
worktree list
tmux create w{n} --cwd {trees}/w{n} --name w{n} --role agent --module main
tmux launch w{n}
tmux kill w{n}
agent remove w{n}
worktree teardown {trees}/w{n}
trash list
trash restore {trash}
!thrum worktree teardown {trees}/w{n}
trash empty
spawn s{n} --prompt "!echo {n} > s{n}.txt; git add .; git commit -qm s{n}"
wait --agent s{n} --until idle
diff s{n}
land s{n}
`
  .trim()
  .split('\n');

/** Maps the operations that a round omits to the suite that times them, or to the reason why they are not timed. */
export const UNTIMED_OPERATIONS: Record<string, string> = {
  'tmux.start up restart session.end quickstart': 'they share the code of `wake` or `sleep`',
  'shutdown resume': 'in the team suite',
  'tmux.connect': 'it runs until the user detaches',
  'prime.hook': '`prime`, for a runtime that thrum did not start',
  'machines machines.forget confirm stash.list stash.restore stash.drop': 'they need a team of machines',
};

export const ID_PATTERNS = {
  commitment: /cmt-\w+/g,
  mail: /\bm_\w{10}/g,
  item: /att-\w+/g,
  schedule: /\bs_\w+/g,
  trash: /\bt-\w+/g,
  proposal: /\bp-\w+/g,
};

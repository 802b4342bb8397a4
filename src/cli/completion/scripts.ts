/**
 * The completion script of each shell. It calls `thrum __complete` with the words up to the cursor, and reads one
 * candidate from each line, with any description after a tab, or the single line `:files`. The scripts list no
 * commands, so a saved copy stays valid after an upgrade.
 */
export const COMPLETION_SCRIPTS = {
  bash: `_thrum() {
  local line current=\${COMP_WORDS[COMP_CWORD]} words=("\${COMP_WORDS[@]:1:COMP_CWORD}")
  # bash splits --to=api at the equals sign, and can exclude a leading @ from the word that it replaces.
  [[ $current == = ]] && words+=("") && current=
  local prefix=\${current%"$2"}
  COMPREPLY=()
  while IFS= read -r line; do
    line=\${line%%$'\\t'*}
    if [[ $line == :files ]]; then
      compopt -o default 2>/dev/null
    elif [[ $line ]]; then
      [[ $2 == @* && $line != @* ]] && line=@$line
      COMPREPLY+=("\${line#"$prefix"}")
    fi
  done < <(command thrum __complete "\${words[@]}" 2>/dev/null)
}
complete -F _thrum thrum`,

  zsh: `#compdef thrum
_thrum() {
  local -a arguments=("\${(@Q)words[2,CURRENT]}") candidates
  compset -P 1 '--[^=]#=' && arguments[-1]=("\${IPREFIX%=}" "$PREFIX")
  candidates=(\${(f)"$(command thrum __complete "\${arguments[@]}" 2>/dev/null)"})
  if [[ $candidates[1] == :files ]]; then
    _files
  else
    candidates=("\${(@)candidates/$'\\t'/:}")
    _describe thrum candidates
  fi
}
if [[ $funcstack[1] == _thrum ]]; then
  _thrum
else
  (( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
  compdef _thrum thrum
fi`,

  fish: `function __thrum_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l flag ''
    if string match -qr -- '^--[^=]+=' "$current"
        set -l parts (string split -m 1 = -- $current)
        set -a words $parts[1]
        set flag "$parts[1]="
        set current $parts[2]
    end
    set -l candidates (command thrum __complete $words[2..-1] "$current" 2>/dev/null)
    test "$candidates[1]" = :files; and set candidates (__fish_complete_path "$current")
    for candidate in $candidates
        printf '%s%s\\n' "$flag" "$candidate"
    end
end
complete -c thrum -f -a '(__thrum_complete)'`,
};

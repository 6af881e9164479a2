# Completion of rdmafs for bash. `rdmafs __complete ARGUMENTS` lists what can finish the last argument.
_rdmafs() {
  local typed=${COMP_LINE:0:COMP_POINT} quoted='' args lines line word start
  if [[ $typed == *[\ =][\"\']"$2" ]]; then
    quoted=yes typed=${typed%?"$2"}${2// /\\ }
  fi
  # COMP_WORDS is split at = and : too, so the line is split afresh. The x keeps an empty last word.
  # shellcheck disable=SC2162 # Backslashes are to be removed.
  read -a args <<<"${typed}x"
  args[-1]=${args[-1]%x}
  mapfile -t lines < <("${1/#\~/$HOME}" __complete "${args[@]:1}" 2>/dev/null)
  # Readline replaces only $2, the end of the word.
  start=${args[-1]%"${2//\\/}"}
  COMPREPLY=()
  case ${lines[0]-} in
  directories) compopt -o dirnames ;;
  files) compopt -o default ;;
  hosts) compopt -o nospace && mapfile -t COMPREPLY < <(compgen -A hostname -S :/ -- "${args[-1]}") ;;
  items) compopt -o nospace ;;
  esac
  for line in "${lines[@]:2}"; do
    word=${line%%$'\t'*}
    [[ $quoted ]] || printf -v word %q "$word"
    word=${lines[1]}$word
    COMPREPLY+=("${word#"$start"}")
  done
}
complete -F _rdmafs rdmafs

#compdef rdmafs
# Completion of rdmafs for zsh. `rdmafs __complete ARGUMENTS` lists what can finish the last argument.
_rdmafs() {
  local -a lines candidates
  local line
  lines=("${(@f)$(${~words[1]} __complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)}")
  compset -p ${#lines[2]}
  for line in ${lines[3,-1]}; do
    candidates+=("${${line%%$'\t'*}//:/\\:}:${line#*$'\t'}")
  done
  candidates=(${candidates%:})
  case $lines[1] in
  directories) _files -/ ;;
  files) _files ;;
  hosts) _hosts -S :/ ;;
  items) _describe option candidates -S '' ;;
  words) _describe argument candidates ;;
  esac
}
if [[ $funcstack[1] == _rdmafs ]]; then
  _rdmafs "$@"
else
  compdef _rdmafs rdmafs
fi

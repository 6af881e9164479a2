# Completion of rdmafs for fish. `rdmafs __complete ARGUMENTS` lists what can finish the last argument.
function __rdmafs_complete
    set -l args (commandline -opc)
    set -l word (commandline -ct | string unescape)
    set -l program (string replace -r '^~' $HOME -- $args[1])
    set -l lines ($program __complete $args[2..] "$word" 2>/dev/null)
    set -l rest (string sub -s (math (string length -- "$lines[2]") + 1) -- "$word")
    set -l candidates $lines[3..]
    switch "$lines[1]"
        case directories
            set candidates (__fish_complete_directories "$rest" '')
        case files
            set candidates (__fish_complete_path "$rest")
        case hosts
            set candidates (__fish_print_hostnames):/
    end
    string join \n -- "$lines[2]"$candidates
end
complete -c rdmafs -f -a '(__rdmafs_complete)'

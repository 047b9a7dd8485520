# The program lists the candidates; see ui/cli/complete.c in its sources.
function __quantplan_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l program (string replace -r '^~' -- "$HOME" $words[1])
    set -e words[1]
    for line in ($program __complete $words "$current" 2>/dev/null)
        if test "$line" = :files
            # Fish completes files for a command that it does not know.
            complete -C "__quantplan_files $current"
        else
            printf '%s\n' $line
        end
    end
end

complete -c quantplan -f -a '(__quantplan_complete)'

package systems

// world is one system, its users and what goes wrong, all drawn from a seed.
type world struct {
	about   string
	trigger period // from whose end recovery is timed; zero if there is no single one
	play    func(*stage)

	seed uint64
	urls string
}

// kind is a family of worlds.
type kind struct {
	name string
	make func(dice) world
	// hidden is what decides the outcome and yet cannot be seen by any client.
	hidden string
}

// Unjudged is the kind that is shown, but left out of the verdict: any client that retries a 429 loses there.
const Unjudged = "ban"

const canDoWithout = "that the page can do without the call"

var kinds = []kind{
	{"chain-outage", chainOutage, ""},
	{"chain-overload", chainOverload, ""},
	{"chain-poison", chainPoison, "which items will never be served"},
	{"optional-down", optionalDown, canDoWithout},
	{"optional-flaky", optionalFlaky, canDoWithout},
	{"optional-list", optionalList, canDoWithout},
	{"optional-deploy", optionalDeploy, canDoWithout},
	{"optional-hang", optionalHangs, canDoWithout},
	{"bad-shard", badShard, "that other users wait for the caller's worker"},
	{"dispatcher", dispatcher, "that calls to other hosts wait for the caller's worker"},
	{"failover", failover, "that the caller has another host"},
	{"sdk", sdkRetries, "that the caller will retry too"},
	{"readiness", readiness, ""},
	{"never-ready", neverReady, "that the host will not start"},
	{"abandoned", abandonedWork, ""},
	{"cache-loss", cacheLoss, ""},
	{"heavy-tail", heavyTail, "whether a slow read is costly or unlucky"},
	{"cold-start", coldStart, ""},
	{"gc-pause", gcPauses, ""},
	{"flapping", flapping, ""},
	{"fleet", smallProcesses, "what the other processes do"},
	{"cli", commandLine, "how earlier runs went"},
	{"throttle", freeRefusals, ""},
	{"quota", countedRefusals, "that a 429 spends quota"},
	{"ban", bans, "how many 429s bring a ban; the bound is drawn so that net/http seldom reaches it"},
}

func (k kind) draw(seed uint64) world {
	d := newDice(seed, k.name)
	w := k.make(d)
	w.seed, w.urls = d.Uint64(), pick(d, "path", "path", "query", "nowhere")
	return w
}

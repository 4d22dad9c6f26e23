export interface PluginSettings {
  readonly node: string;
  /** The namespace in which the plugin looks for cliques. */
  readonly namespace: string;
  readonly cliqueID: string;
  readonly server: string;
  readonly token: string;
  /** Holds nvidia-imex and nvidia-imex-ctl. */
  readonly imexFolder: string;
}
